"""Trouble with one tenant, user or folder of the process allocator stays there."""

import os

from lib.executor_scenarios import check_true_end, check_unreadable_folder
from lib.executor_tenants import TenantSite
from lib.executors import Site
from lib.tap import contains, equal, main, test


@test
def a_user_that_is_gone_suspends_only_its_tenant():
    with TenantSite("process") as site:
        site.check_a_user_that_is_gone()


@test
def a_token_file_that_cannot_be_used_suspends_only_its_tenant():
    with TenantSite("process") as site:
        site.expect_error("the last good token")
        site.run_as("bad", 1)
        site.run_as("good", 1)
        token = site.folder / "bad.token"
        site.stop()
        token.unlink()
        site.start()
        site.check_only_bad_is_suspended("token_file")
        contains(site.check_config(), "bad.token")
        os.mkfifo(token)
        site.check_only_bad_is_suspended("token_file")
        site.write("bad.token", "good-token")
        site.reload()
        equal(site.client("good-token").get("/v1/whoami")["user"], "good")
        site.write("bad.token", "bad-token")
        site.wait_app("bad", state="running", running=1)


@test
def a_folder_that_one_user_may_not_enter_suspends_only_its_tenant():
    with TenantSite("process") as site:
        work = site.make_folder("work")
        site.set_options(work_dir=work)
        site.reload()
        site.run_as("bad", 1)
        site.run_as("good", 1)
        os.chown(work, 0, 1)
        work.chmod(0o705)
        site.check_only_bad_is_suspended(f"daemon cannot enter {work}")
        work.chmod(0o755)
        site.wait_app("bad", state="running", running=1)


@test
def one_tenants_executors_do_not_push_out_anothers_logs():
    with TenantSite("process", {"kept_logs": 3}) as site:
        for tenant, count in ("good", 1), ("bad", 4):
            site.run_as(tenant, count)
            site.finish(tenant)
            site.wait_app(tenant, live=0)
        kept = sorted(path.stem for path in (site.state_dir / "executors").iterdir())
        equal(kept, ["bad", "bad", "good"])


@test
def an_unreadable_folder_suspends_only_its_app():
    with Site("process") as site:
        check_unreadable_folder(site, site.state_dir)


@test
def an_executor_that_ended_while_the_server_was_away_is_billed_to_its_end():
    with Site("process") as site:
        check_true_end(site, (site.state_dir / "executors/a.1/exit").exists)


main()
