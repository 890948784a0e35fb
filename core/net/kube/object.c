/* Reading Kubernetes objects, and naming them in paths. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/text.h"
#include "net/kube/kube.h"

enum { NAME_MAX_SIZE = 253 };

static bool is_lower_or_digit(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9');
}

bool kube_name_is_valid(const char *name)
{
    size_t size = strlen(text_or_empty(name));
    if (size == 0 || size > NAME_MAX_SIZE)
        return false;
    for (size_t i = 0; i < size; i++) {
        bool at_edge = i == 0 || i == size - 1 || name[i - 1] == '.' || name[i + 1] == '.';
        if (!is_lower_or_digit(name[i]) && (at_edge || !strchr("-.", name[i])))
            return false;
    }
    return true;
}

json_t *kube_field(const json_t *object, const char *path)
{
    for (const char *dot; (dot = strchr(path, '.')); path = dot + 1)
        object = json_object_getn(object, path, (size_t)(dot - path));
    return json_object_get(object, path);
}

const char *kube_text(const json_t *object, const char *path)
{
    return json_string_value(kube_field(object, path));
}

json_t *kube_condition_among(const json_t *conditions, const char *type)
{
    json_t *condition;
    size_t i;
    json_array_foreach (conditions, i, condition)
        if (text_equal(kube_text(condition, "type"), type))
            return condition;
    return NULL;
}

json_t *kube_condition(const json_t *object, const char *type)
{
    return kube_condition_among(kube_field(object, "status.conditions"), type);
}

bool kube_condition_holds(const json_t *object, const char *type)
{
    return text_equal(kube_text(kube_condition(object, type), "status"), "True");
}

char *kube_path(char out[KUBE_PATH_MAX], const char *api, const char *namespace, const char *plural,
                const char *name)
{
    return text_format(out, KUBE_PATH_MAX, "%s%s%s/%s%s%s", api, namespace ? "/namespaces/" : "",
                       text_or_empty(namespace), plural, name ? "/" : "", text_or_empty(name));
}

bool kube_path_query(char path[KUBE_PATH_MAX], const char *key, const char *value)
{
    if (!value)
        return true;
    size_t size = strlen(path);
    if (size + strlen("?=") + strlen(key) >= KUBE_PATH_MAX)
        return false;
    size += (size_t)sprintf(path + size, "%c%s=", strchr(path, '?') ? '&' : '?', key);
    for (; *value; value++) {
        unsigned char c = (unsigned char)*value;
        if (size + strlen("%00") >= KUBE_PATH_MAX)
            return false;
        size += (size_t)sprintf(path + size, isalnum(c) || strchr("-._", c) ? "%c" : "%%%02X", c);
    }
    return true;
}

int64_t kube_version(const json_t *object)
{
    return strtoll(text_or_empty(kube_text(object, "metadata.resourceVersion")), NULL, 10);
}

struct kube_time kube_time(int64_t ms)
{
    struct kube_time time;
    struct tm parts;
    strftime(time.text, sizeof time.text, "%FT%TZ", gmtime_r(&(time_t){ms / 1000}, &parts));
    return time;
}

bool reply_says_missing(const struct kube_reply *reply)
{
    return reply->status == 404 && text_equal(kube_text(reply->body, "reason"), "NotFound");
}
