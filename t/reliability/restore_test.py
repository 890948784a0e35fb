"""After a restore, no executor id is given out again."""

import sqlite3
from contextlib import closing

from lib.executors import Site
from lib.tap import equal, main, test


def snapshot(site):
    """As a file system's snapshot of a running server would be: nothing marks it as a copy."""
    copy = site.back_up()
    with closing(sqlite3.connect(copy)) as store:
        store.execute("PRAGMA journal_mode = WAL")
    return copy


def restore(site, copy, on_a_new_machine=False):
    site.stop()
    if on_a_new_machine:
        (site.state_dir / "launches").unlink()
    site.restore(copy)


def use_one_id(site):
    """Its executor comes and goes, so that no trace of it runs."""
    site.demand("a", 1, "explicit")
    (executor,) = site.join("a", 1)
    site.demand("a", 0, "explicit")
    site.release("a", [executor.id])
    site.wait_app("a", live=0)
    return int(executor.id)


@test
def a_backup_or_a_plain_copy_skips_the_ids_since_however_often_it_is_restored():
    for take_copy in Site.back_up, snapshot:
        with Site("process") as site:
            site.ask_for("a", 0)
            ids = [use_one_id(site)]
            copy = take_copy(site)
            site.restart(kill=True)
            ids.append(use_one_id(site))
            equal(ids, [1, 2])
            for _ in range(2):
                restore(site, copy)
                ids.append(use_one_id(site))
            equal(ids, sorted(set(ids)))
            site.restart()
            equal(use_one_id(site), ids[-1] + 1)


@test
def a_backup_is_known_on_a_new_machine_too():
    with Site("process") as site:
        site.ask_for("a", 0)
        copy = site.back_up()
        used = use_one_id(site)
        restore(site, copy, on_a_new_machine=True)
        assert use_one_id(site) > used


@test
def a_stray_or_the_driver_gives_away_a_restore_that_the_store_cannot_see():
    with Site("process") as site:
        site.ask_for("a", 0)
        site.ask_for("b", 0)
        copy = snapshot(site)
        used = use_one_id(site)
        site.demand("b", 1, "explicit")
        (stray,) = site.join("b", 1)
        restore(site, copy, on_a_new_machine=True)
        stray.wait_gone()
        site.demand("b", 1, "explicit")
        assert int(site.join("b", 1)[0].id) > int(stray.id)
        site.release("a", [used])
        assert use_one_id(site) > used


main()
