apiVersion: v1
kind: Namespace
metadata:
  name: highwater
  labels:
    pod-security.kubernetes.io/enforce: restricted
