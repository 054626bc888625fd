# Two training services behind an nginx router. docs/fleet.md explains how to deploy them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [offboard.yaml, router.yaml]
configMapGenerator:
  - name: router
    files: [nginx.conf]
images:
  - name: dmrac
    newName: registry.example.org/dmrac # replace this with your image, built from deploy/Dockerfile
    newTag: 0.1.0
