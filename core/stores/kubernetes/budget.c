/* How much the journal may write to etcd, which keeps a full copy of each write for minutes.
 *
 * It is a token bucket, so any five minutes take at most BURST + 300 s * RATE: under 350 KiB a
 * second. All tenants share each commit, so a commit that waits makes all of them wait. Therefore
 * most of the burst is a reserve. As the balance falls, others give way in the order of the levels
 * below, and only an empty bucket stops a commit. */
#include "base/text_table.h"
#include "stores/kubernetes/internal.h"

enum {
    RATE = 256 << 10, /* bytes a second */
    BURST = 22 << 20,

    MERGES_GATHER_BELOW = 21 << 20, /* merges come less often, and so write a row fewer times */
    PACE_BELOW = 20 << 20,          /* commits come less often, and so gather more */
    REFUSE_LARGE_BELOW = 18 << 20,  /* a heavy writer's large requests are refused */
    MERGES_WAIT_BELOW = 14 << 20,
    REFUSE_ALL_BELOW = 10 << 20,      /* a heavy writer's small ones too */
    LATE_MERGES_WAIT_BELOW = 8 << 20, /* below that one, so that no tenant can starve them */

    PACE_USUAL_MS = 50,
    PACE_MAX_MS = 250,     /* by the time that merges wait */
    WRITE_OVERHEAD = 1536, /* metadata, managedFields, etcd's key and its partly filled pages */
    SMALL_REQUEST_MAX = 1024,

    /* A tenant is a heavy writer while it is this far ahead of this rate. */
    TENANT_RATE = 32 << 10,
    TENANT_BURST = 1 << 20,
};

struct tenant_writes {
    int64_t ahead, at_ms;
};

static int64_t now_ms(const struct budget *budget)
{
    return (int64_t)uv_now(budget->loop);
}

void budget_init(struct budget *budget, uv_loop_t *loop)
{
    *budget = (struct budget){.loop = loop, .balance = BURST, .at_ms = (int64_t)uv_now(loop)};
    budget->tenants = text_table_create(g_free, g_free);
}

void budget_clear(struct budget *budget)
{
    g_hash_table_unref(budget->tenants);
}

static int64_t refilled(int64_t balance, int64_t after_ms)
{
    return MIN(balance + CLAMP(after_ms, 0, HOUR_MS) * RATE / SECOND_MS, BURST);
}

int64_t budget_balance(struct budget *budget)
{
    budget->balance = refilled(budget->balance, now_ms(budget) - budget->at_ms);
    budget->at_ms = now_ms(budget);
    return budget->balance;
}

void budget_inherit(struct budget *budget, int64_t balance, int64_t ago_ms)
{
    int64_t own = budget_balance(budget), inherited = refilled(balance, ago_ms);
    budget->balance = MIN(own, inherited);
}

static int64_t ms_until(struct budget *budget, int64_t level)
{
    int64_t lack = level - budget_balance(budget);
    return lack > 0 ? lack * SECOND_MS / RATE + 1 : 0;
}

int64_t budget_wait_ms(struct budget *budget, enum writer writer)
{
    static const int64_t levels[] = {[WRITER_COMMIT] = 0,
                                     [WRITER_LATE_MERGE] = LATE_MERGES_WAIT_BELOW,
                                     [WRITER_MERGE] = MERGES_WAIT_BELOW};
    return ms_until(budget, levels[writer]);
}

void budget_spend(struct budget *budget, size_t size)
{
    budget->balance = budget_balance(budget) - (int64_t)size - WRITE_OVERHEAD;
}

bool budget_is_short(struct budget *budget)
{
    return budget_balance(budget) < MERGES_GATHER_BELOW;
}

/* At the usual pace small commits alone can take the whole rate. So it slows further as the balance
 * falls, or merges would never get their turn. */
int64_t budget_pace_ms(struct budget *budget)
{
    int64_t ms = ms_until(budget, PACE_BELOW), span = REFUSE_LARGE_BELOW - MERGES_WAIT_BELOW;
    int64_t lack = CLAMP(REFUSE_LARGE_BELOW - budget->balance, 0, span);
    return MIN(ms, PACE_USUAL_MS + (PACE_MAX_MS - PACE_USUAL_MS) * lack / span);
}

/* ---- Tenants ---- */

static struct tenant_writes *writes_of(struct budget *budget, const char *tenant)
{
    struct tenant_writes *writes = g_hash_table_lookup(budget->tenants, tenant);
    if (!writes) {
        writes = g_new0(struct tenant_writes, 1);
        g_hash_table_insert(budget->tenants, g_strdup(tenant), writes);
    }
    int64_t drained = (now_ms(budget) - writes->at_ms) * TENANT_RATE / SECOND_MS;
    *writes = (struct tenant_writes){MAX(writes->ahead - drained, 0), now_ms(budget)};
    return writes;
}

/* What was written while there was plenty is held against a tenant only up to a point. */
void budget_charge(struct budget *budget, const char *tenant, size_t size)
{
    struct tenant_writes *writes = writes_of(budget, tenant);
    writes->ahead = MIN(writes->ahead + (int64_t)size, BURST - REFUSE_LARGE_BELOW);
}

bool budget_admit(struct budget *budget, const char *tenant, size_t size, struct error *error)
{
    int64_t balance = budget_balance(budget);
    bool is_small = size <= SMALL_REQUEST_MAX;
    if (balance < (is_small ? REFUSE_ALL_BELOW : REFUSE_LARGE_BELOW) &&
        writes_of(budget, tenant)->ahead > TENANT_BURST)
        return fail(error, ERROR_BUSY,
                    "%s%s is over its %d KiB a second of the store's write budget, which is "
                    "running low: try again shortly, or send less",
                    *tenant ? "tenant " : "the writing of facts", tenant, TENANT_RATE >> 10);
    if (size > TENANT_BURST && balance < (int64_t)MIN(size, REFUSE_LARGE_BELOW))
        return fail(error, ERROR_BUSY,
                    "the store's write budget of %d KiB a second has no room for a request of %zu "
                    "KiB now: try again shortly, or send less at once",
                    RATE >> 10, size >> 10);
    return true;
}
