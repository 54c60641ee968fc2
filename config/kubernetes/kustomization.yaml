# Three controllers and three brokers: kubectl apply --kustomize config/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: highwater

resources:
  - namespace.yaml
  - controllers.yaml
  - brokers.yaml

# Name the image that you have built and pushed.
images:
  - name: highwater
    newName: registry.example.com/highwater
    newTag: 0.1.0

# Every node's settings. A change here restarts the pods.
configMapGenerator:
  - name: settings
    envs: [settings.env]
