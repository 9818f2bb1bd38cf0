{{- if .Values.agent.enabled }}
# The agent makes this Secret, so it is no part of the release. Helm deletes what has a hook's name
# before it runs the hook, and the hook afterwards.
apiVersion: v1
kind: Secret
metadata:
  name: olmfleet-agent-identity
  namespace: {{ quote .Release.Namespace }}
  annotations:
    helm.sh/hook: post-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
