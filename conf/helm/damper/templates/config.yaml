apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "damper.metadata" (list . "damper-config") | nindent 2 }}
data:
  # The config starts on the first line, so that errors give its own line numbers.
  damper.lua: |
    local config = (function() {{ .Values.config | trimPrefix "\ufeff" | replace "\r\n" "\n" | indent 4 | trimPrefix "    " }}
    end)()
    config.store = "kubernetes"
    config.kubernetes = config.kubernetes or {}
    config.kubernetes.namespace = {{ .Release.Namespace | quote }}
    {{- if not .Values.namespaces }}
    {{- fail "namespaces is empty: name those where executors run, or say [\"*\"]" }}
    {{- else if not (has "*" .Values.namespaces) }}
    config.kubernetes.namespaces = { {{ range .Values.namespaces }}{{ quote . }}, {{ end }}}
    {{- end }}
    config.admin_token_file = "admin/token"
    config.viewers = config.viewers or {}
    config.viewers["damper-metrics"] = { token_file = "metrics/token" }
    {{- if .Values.tls.enabled }}
    config.tls = { cert_file = "tls/tls.crt", key_file = "tls/tls.key" }
    {{- else }}
    config.insecure = true
    {{- end }}
    return config
  {{- range $name, $text := .Values.policies }}
  {{ $name | quote }}: {{ $text | toJson }}
  {{- end }}
