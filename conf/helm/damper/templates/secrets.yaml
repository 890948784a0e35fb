{{- /* An upgrade keeps what an earlier release made. */ -}}
{{- range $name, $given := dict "damper-admin" .Values.adminSecret "damper-metrics" .Values.metricsSecret }}
{{- if not $given }}
{{- $old := lookup "v1" "Secret" $.Release.Namespace $name }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "damper.metadata" (list $ $name) | nindent 2 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $old | quote }}
{{- end }}
{{- end }}
{{- if and .Values.tls.enabled (not .Values.tls.secret) }}
{{- $old := lookup "v1" "Secret" .Release.Namespace "damper-tls" }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "damper.metadata" (list . "damper-tls") | nindent 2 }}
data:
  {{- if $old }}
  {{- toYaml $old.data | nindent 2 }}
  {{- else }}
  {{- $host := print "damper." .Release.Namespace }}
  {{- $names := list $host (print $host ".svc") (print $host ".svc.cluster.local") "localhost" }}
  {{- $authority := genCA "damper-ca" 3650 }}
  {{- $pair := genSignedCert "damper" (list "127.0.0.1") $names 3650 $authority }}
  ca.crt: {{ $authority.Cert | b64enc }}
  tls.crt: {{ $pair.Cert | b64enc }}
  tls.key: {{ $pair.Key | b64enc }}
  {{- end }}
{{- end }}
