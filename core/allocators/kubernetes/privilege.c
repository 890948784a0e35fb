/* What a pod may not ask for unless its tenant has host_access: all that Kubernetes' baseline Pod
 * Security Standard forbids, choosing a node by name, and a system priority. */
#include "allocators/kubernetes/internal.h"

enum { ITEMS_MAX = 1024 };

/* The field at a path must be unset, or one of the allowed words, or a list of them. */
struct pod_rule {
    const char *path;
    const char *const *allowed;
};

static const struct pod_rule spec_rules[] = {
    {.path = "nodeName"}, {.path = "hostNetwork"},         {.path = "hostPID"},
    {.path = "hostIPC"},  {.path = "ephemeralContainers"}, {0},
};

/* For the pod and for each container. */
static const struct pod_rule security_rules[] = {
    {.path = "securityContext.privileged"},
    {.path = "securityContext.windowsOptions.hostProcess"},
    {.path = "securityContext.seLinuxOptions.user"},
    {.path = "securityContext.seLinuxOptions.role"},
    {"securityContext.seLinuxOptions.type",
     KEYS("container_t", "container_init_t", "container_kvm_t", "container_engine_t")},
    {"securityContext.procMount", KEYS("Default")},
    {"securityContext.seccompProfile.type", KEYS("RuntimeDefault", "Localhost")},
    {"securityContext.appArmorProfile.type", KEYS("RuntimeDefault", "Localhost")},
    {"securityContext.capabilities.add",
     KEYS("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD",
          "NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT")},
    {0},
};

/* The kubelet makes these calls, from the node. */
static const struct pod_rule probe_rules[] = {
    {.path = "livenessProbe.httpGet.host"},
    {.path = "livenessProbe.tcpSocket.host"},
    {.path = "readinessProbe.httpGet.host"},
    {.path = "readinessProbe.tcpSocket.host"},
    {.path = "startupProbe.httpGet.host"},
    {.path = "startupProbe.tcpSocket.host"},
    {.path = "lifecycle.postStart.httpGet.host"},
    {.path = "lifecycle.preStop.httpGet.host"},
    {0},
};

static const struct pod_rule volume_rules[] = {{.path = "hostPath"}, {0}};
static const struct pod_rule port_rules[] = {{.path = "hostPort"}, {0}};
static const struct pod_rule sysctl_rules[] = {
    {"name", KEYS("kernel.shm_rmid_forced", "net.ipv4.ip_local_port_range",
                  "net.ipv4.ip_local_reserved_ports", "net.ipv4.ip_unprivileged_port_start",
                  "net.ipv4.ping_group_range", "net.ipv4.tcp_fin_timeout",
                  "net.ipv4.tcp_keepalive_intvl", "net.ipv4.tcp_keepalive_probes",
                  "net.ipv4.tcp_keepalive_time", "net.ipv4.tcp_syncookies")},
    {0},
};

static bool refuse(const struct fields *fields, const char *path)
{
    return field_fail(fields, path, ERROR_FORBIDDEN,
                      "this reaches the host or raises privilege; remove it, or have the tenant "
                      "given host_access");
}

static bool is_allowed(const json_t *value, const char *const *allowed)
{
    if (!value || json_is_null(value) || json_is_false(value))
        return true;
    if (json_is_number(value))
        return json_number_value(value) == 0;
    if (json_is_array(value)) {
        for (size_t i = 0; i < json_array_size(value); i++)
            if (!is_allowed(json_array_get(value, i), allowed))
                return false;
        return true;
    }
    const char *word = json_string_value(value);
    return word && (json_string_length(value) == 0 || (allowed && g_strv_contains(allowed, word)));
}

static bool check_rules(const struct fields *fields, const struct pod_rule *rules)
{
    for (; rules->path; rules++)
        if (!is_allowed(kube_field(fields->object, rules->path), rules->allowed))
            return refuse(fields, rules->path);
    return true;
}

static bool check_items(const struct fields *fields, const char *key, const struct pod_rule *rules)
{
    json_t *items = NULL;
    struct fields item;
    if (!field_array(fields, key, ITEMS_MAX, &items))
        return false;
    for (size_t i = 0; i < json_array_size(items); i++)
        if (!fields_enter_item(fields, key, i, NULL, &item) || !check_rules(&item, rules))
            return false;
    return true;
}

static bool check_containers(const struct fields *spec, const char *key)
{
    struct fields container;
    for (size_t i = 0; i < json_array_size(field_value(spec, key)); i++)
        if (!fields_enter_item(spec, key, i, NULL, &container) ||
            !check_rules(&container, security_rules) || !check_rules(&container, probe_rules) ||
            !check_items(&container, "ports", port_rules))
            return false;
    return true;
}

static bool check_annotations(const struct fields *metadata)
{
    struct fields annotations;
    const char *key;
    json_t *value;
    if (!fields_enter(metadata, "annotations", NULL, &annotations))
        return false;
    json_object_foreach (annotations.object, key, value)
        if (g_str_has_prefix(key, "container.apparmor.security.beta.kubernetes.io/") &&
            text_equal(json_string_value(value), "unconfined"))
            return refuse(&annotations, key);
    return true;
}

bool privilege_check(const struct fields *metadata, const struct fields *spec)
{
    struct fields security;
    if (g_str_has_prefix(text_or_empty(kube_text(spec->object, "priorityClassName")), "system-"))
        return refuse(spec, "priorityClassName");
    return check_annotations(metadata) && check_rules(spec, spec_rules) &&
           check_rules(spec, security_rules) && check_items(spec, "volumes", volume_rules) &&
           fields_enter(spec, "securityContext", NULL, &security) &&
           check_items(&security, "sysctls", sysctl_rules) &&
           check_containers(spec, "containers") && check_containers(spec, "initContainers");
}
