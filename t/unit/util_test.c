/* Quantities, durations, text and the ordered set. */
#include <string.h>

#include "base/text.h"
#include "base/text_table.h"
#include "base/tree.h"
#include "base/units.h"
#include "tap.h"

static int64_t quantity(const char *resource, const char *text)
{
    int64_t value;
    struct error error;
    return quantity_parse(resource, text, &value, &error) ? value : -1;
}

static const char *refusal(const char *resource, const char *text)
{
    static struct error error;
    int64_t value;
    return quantity_parse(resource, text, &value, &error) ? "accepted" : error.message;
}

static void quantities_are_read_exactly(void)
{
    CHECK_INT(quantity("cpu", "500m"), 500);
    CHECK_INT(quantity("cpu", "0.07"), 70);
    CHECK_INT(quantity("cpu", "1n"), 1);
    CHECK_INT(quantity("memory", "1.5Gi"), 1610612736);
    CHECK_INT(quantity("memory", "1e3"), 1000);
    CHECK_INT(quantity("memory", "2G"), 2000000000);
    CHECK_INT(quantity("gpu", "2"), 2);
    CHECK_TEXT(quantity_format("memory", 1610612736).text, "1536Mi");
    CHECK_TEXT(quantity_format("cpu", 2500).text, "2500m");
}

static void bad_quantities_say_what_to_write(void)
{
    CHECK_CONTAINS(refusal("memory", "4g"), "write \"4Gi\"");
    CHECK_CONTAINS(refusal("memory", "512m"), "write \"512Mi\"");
    CHECK_CONTAINS(refusal("memory", "4GB"), "write \"4Gi\"");
    CHECK_CONTAINS(refusal("cpu", "-1"), "negative");
    CHECK_CONTAINS(refusal("gpu", "0.5"), "whole number");
    CHECK_CONTAINS(refusal("memory", "9999999Ei"), "too large");
    CHECK_CONTAINS(refusal("memory", "1e99"), "too large");
    const char *const junk[] = {"",     ".",  "Gi",    "1 Gi",
                                "1Gib", "1e", "1.2.3", "99999999999999999999"};
    for (size_t i = 0; i < G_N_ELEMENTS(junk); i++)
        CHECK_CONTAINS(refusal("memory", junk[i]), "is not a quantity");
}

static void durations_need_units(void)
{
    int64_t ms = 0;
    struct error error;
    CHECK(duration_parse("1h30m250ms", &ms, &error));
    CHECK_INT(ms, 5400250);
    CHECK_TEXT(duration_format(ms).text, "1h30m250ms");
    CHECK(duration_parse("1.5d", &ms, &error) && ms == 36 * HOUR_MS);
    const char *const junk[] = {"", "30", "s", "-1s", "5 s", "1sec", "99999999d"};
    for (size_t i = 0; i < G_N_ELEMENTS(junk); i++)
        CHECK(!duration_parse(junk[i], &ms, &error));
}

static void text_stays_valid_and_typos_find_their_word(void)
{
    char cut[5], broken[] = "a\xff\xc3\xa9\xed\xa0\x80";
    CHECK_TEXT(text_format(cut, sizeof cut, "%s", "caf\xc3\xa9"), "caf");
    CHECK_TEXT(text_format((char[8]){0}, 8, "%s", "(null)"), "(null)"); /* a user may write it */
    text_repair_utf8(broken);
    CHECK(strcmp(broken, "a?\xc3\xa9\?\?\?") == 0);
    struct suggestion near = {.word = "wieght"}, far = {.word = "colour"};
    suggestion_offer(&near, "max");
    suggestion_offer(&near, "weight");
    suggestion_offer(&far, "weight");
    CHECK_TEXT(suggestion_hint(&near), " (did you mean \"weight\"?)");
    CHECK_TEXT(suggestion_hint(&far), "");
}

struct item {
    int key, value;
    int most; /* of the values in its subtree */
    struct node node;
};

static int compare_item(const void *key, const struct node *node)
{
    return COMPARE(*(const int *)key, container_of(node, struct item, node)->key);
}

static void the_tree_keeps_its_order_through_moves_and_removals(void)
{
    static struct item items[1000];
    static struct tree tree;
    for (int i = 0; i < 3000; i++) {
        struct item *item = &items[i % 1000];
        item->key = (i * 7919 + i / 1000) % 1000;
        tree_insert(&tree, &item->node, &item->key, compare_item);
    }
    tree_each (item, &tree, struct item, node)
        if (item->key % 2)
            tree_remove(&item->node);
    int expected = 0, odd = 501;
    tree_each (item, &tree, struct item, node) {
        CHECK_INT(item->key, expected);
        expected += 2;
    }
    CHECK_INT(expected, 1000);
    CHECK(!tree_find(&tree, &odd, compare_item));
    CHECK_INT(container_of(tree_after(&tree, &odd, compare_item), struct item, node)->key, 502);
}

static int most_in(const struct node *node)
{
    return node ? container_of(node, struct item, node)->most : -1;
}

static int work_out_most(const struct item *item)
{
    int below = MAX(most_in(item->node.child[0]), most_in(item->node.child[1]));
    return MAX(item->value, below);
}

static bool summarize_item(struct node *node)
{
    struct item *item = container_of(node, struct item, node);
    int before = item->most;
    item->most = work_out_most(item);
    return item->most != before;
}

static void the_tree_keeps_every_summary_true(void)
{
    static struct item items[50];
    static struct tree tree = {.summarize = summarize_item};
    g_autoptr(GRand) dice = g_rand_new_with_seed(1);
    int wrong = 0;
    for (int step = 0; step < 20000; step++) {
        struct item *item = &items[g_rand_int_range(dice, 0, G_N_ELEMENTS(items))];
        tree_remove(&item->node);
        item->key = g_rand_int_range(dice, 0, 100);
        item->value = g_rand_int_range(dice, 0, 20);
        if (g_rand_boolean(dice))
            tree_insert(&tree, &item->node, &item->key, compare_item);
        tree_each (each, &tree, struct item, node)
            wrong += each->most != work_out_most(each);
    }
    CHECK_INT(wrong, 0);
}

/* GLib's hash takes "az" and "c8" for the same, and so all names that are made of them. */
static void names_that_were_chosen_to_collide_do_not(void)
{
    enum { PAIRS = 10, NAMES = 1 << PAIRS };
    g_autoptr(GHashTable) hashes = g_hash_table_new(NULL, NULL);
    for (int n = 0; n < NAMES; n++) {
        g_autoptr(GString) name = g_string_new("");
        for (int pair = 0; pair < PAIRS; pair++)
            g_string_append(name, n >> pair & 1 ? "az" : "c8");
        CHECK_INT(g_str_hash(name->str), g_str_hash("azazazazazazazazazaz"));
        g_hash_table_add(hashes, GUINT_TO_POINTER(text_hash(name->str)));
    }
    CHECK_INT(g_hash_table_size(hashes), NAMES);

    guint without_key = text_hash("az");
    text_hash_set_key((const unsigned char[TEXT_HASH_KEY_SIZE]){1});
    CHECK(text_hash("az") != without_key);
}

int main(void)
{
    RUN(quantities_are_read_exactly);
    RUN(bad_quantities_say_what_to_write);
    RUN(durations_need_units);
    RUN(text_stays_valid_and_typos_find_their_word);
    RUN(the_tree_keeps_its_order_through_moves_and_removals);
    RUN(the_tree_keeps_every_summary_true);
    RUN(names_that_were_chosen_to_collide_do_not);
    return tap_done();
}
