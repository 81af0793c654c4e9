# The webhook's certificate, issued and renewed by cert-manager. In another namespace, change it
# here and in the webhook configuration's cert-manager.io/inject-ca-from annotation.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: reconciler-self-signed
  namespace: reconciler-system
spec:
  selfSigned: {}
---
# A CA that outlives the serving certificate, so that a renewal needs no new caBundle.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: reconciler-webhook-ca
  namespace: reconciler-system
spec:
  isCA: true
  commonName: reconciler-webhook-ca
  duration: 87600h
  secretName: reconciler-webhook-ca
  issuerRef:
    name: reconciler-self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: reconciler-webhook-ca
  namespace: reconciler-system
spec:
  ca:
    secretName: reconciler-webhook-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: reconciler-webhook
  namespace: reconciler-system
spec:
  secretName: reconciler-webhook-tls
  dnsNames:
    - reconciler-webhook.reconciler-system.svc
  issuerRef:
    name: reconciler-webhook-ca
