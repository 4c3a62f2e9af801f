# Three controllers and three brokers, for Kubernetes 1.31 or later.
# The pods wait for a ConfigMap with the cluster's id, which you create once:
#   kubectl create configmap highwater-cluster --from-literal id="$(highwater random-id)"
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - controllers.yaml
  - brokers.yaml

# Set newName to where you have pushed the image.
images:
  - name: highwater
    newName: registry.example.com/highwater
    newTag: 0.1.0

# Their names end in a hash of the file, so a changed setting rolls the pods that read it.
configMapGenerator:
  - name: highwater-controller
    files: [controller.properties]
  - name: highwater-broker
    files: [broker.properties]
