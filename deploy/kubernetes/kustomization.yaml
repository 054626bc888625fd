# Two services behind nginx. docs/fleet.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [offboard.yaml, router.yaml]
configMapGenerator:
  - name: router
    files: [nginx.conf]
images:
  - name: dmrac
    newName: registry.example.org/dmrac # yours, built from deploy/Dockerfile
    newTag: 0.1.0
