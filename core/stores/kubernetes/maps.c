/* ConfigMaps in Damper's namespace: their common form, the server's instance, and the facts. */
#include <inttypes.h>

#include "base/json/writer.h"
#include "codec/record.h"
#include "stores/kubernetes/internal.h"

GString *map_begin(void)
{
    GString *record = g_string_new("");
    put_object(record, NULL);
    put_integer(record, "format", RECORD_FORMAT);
    return record;
}

json_t *map_end(GString *record, const char *name, const char *kind, const char *version)
{
    end_object(record);
    return json_pack("{s:{s:s, s:s*, s:{s:s}}, s:{s:o}}", "metadata", "name", name,
                     "resourceVersion", version, "labels", STORED_LABEL, kind, "data", "record",
                     pack_record(record));
}

/* ---- The instance ---- */

static void on_instance_created(struct store_step *step, const struct kube_reply *reply)
{
    if (reply->ok)
        step_done(step);
    else
        step_fail(step, "the ConfigMap damper-instance", reply);
}

void instance_create(struct store_step *step)
{
    struct kube_store *store = step->store;
    commit_next_stamp(step);
    text_format(store->base.instance, INSTANCE_SIZE, "%.12s", digest_of(step->stamp).text);
    GString *record = map_begin();
    put_text(record, "instance", store->base.instance);
    step_send(step, KUBE_CREATE, own_path(store, "configmaps", NULL),
              map_end(record, "damper-instance", "instance", NULL), on_instance_created);
}

bool instance_restore(struct kube_store *store, const json_t *record, struct error *error)
{
    const char *instance = kube_text(record, "instance");
    if (!text_is_dns_label(instance))
        return fail(error, ERROR_INVALID, "it names no instance: restore it from a backup");
    text_copy(store->base.instance, INSTANCE_SIZE, instance);
    store->has_instance = true;
    return true;
}

/* The way out names the lost store's instance if that is known, so that its pods are adopted. */
void instance_describe_loss(const struct store *base, const struct loss *loss, struct error *error)
{
    const struct kube_store *store = store_of(base);
    char unused[32];
    text_format(unused, sizeof unused, "%012" PRIx64, store->epoch >> 16);
    error_set(
        error, ERROR_NOT_FOUND,
        "damper-instance is missing, but %.100s shows that there was a store: restore a "
        "backup, or go on with what is left%s: n=%s; kubectl -n $n create configmap "
        "damper-instance --from-literal=record='{\"format\":%d,\"instance\":\"%s\"}' && "
        "kubectl -n $n label configmap damper-instance " STORED_LABEL "=instance",
        loss->sign, loss->may_be_foreign ? " (if it is another Damper's, change the instance)" : "",
        kube_namespace(store->kube), RECORD_FORMAT, *loss->instance ? loss->instance : unused);
}

/* ---- Facts ---- */

static void note_version(struct kube_store *store, const char *fact, const json_t *map)
{
    json_object_set(store->fact_versions, fact, kube_field(map, "metadata.resourceVersion"));
}

static void on_fact_written(struct store_step *step, const struct kube_reply *reply)
{
    const struct fact *fact = step->fact;
    if (!fact->value && (reply->ok || reply_says_missing(reply))) {
        json_object_del(step->store->fact_versions, fact->name);
        step_done(step);
    } else if (!reply->ok) {
        step_fail(step, "a fact", reply);
    } else {
        note_version(step->store, fact->name, reply->body);
        step_done(step);
    }
}

static json_t *render_fact(const struct fact *fact, const char *name, const char *version)
{
    GString *record = map_begin();
    put_text(record, "name", fact->name);
    put_text(record, "value", fact->value);
    put_integer(record, "updated_ms", fact->updated_ms);
    put_integer(record, "expires_ms", fact->expires_ms);
    return map_end(record, name, "fact", version);
}

void fact_write(struct store_step *step)
{
    const struct fact *fact = step->fact;
    const char *version =
        json_string_value(json_object_get(step->store->fact_versions, fact->name));
    char name[64];
    text_format(name, sizeof name, "damper-fact-%s", digest_of(fact->name).text);
    struct kube_path path = own_path(step->store, "configmaps", version ? name : NULL);
    if (fact->value)
        step_send(step, version ? KUBE_REPLACE : KUBE_CREATE, path,
                  render_fact(fact, name, version), on_fact_written);
    else if (version)
        step_send(step, KUBE_DELETE, path,
                  json_pack("{s:{s:s}}", "preconditions", "resourceVersion", version),
                  on_fact_written);
    else
        step_done(step);
}

bool fact_restore(struct kube_store *store, const json_t *map, const json_t *record,
                  struct error *error)
{
    const char *name = kube_text(record, "name"), *value = kube_text(record, "value");
    if (!name || !value)
        return fail(error, ERROR_INVALID, "it holds no fact: delete it");
    note_version(store, name, map);
    engine_restore_fact(store->loading, name, value, kube_integer(record, "updated_ms"),
                        kube_integer(record, "expires_ms"));
    return true;
}
