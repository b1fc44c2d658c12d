# TOKEN is from `aplomb token create NAME --role reporter`.
apiVersion: v1
kind: Config
current-context: aplomb
contexts:
  - name: aplomb
    context: { cluster: aplomb }
clusters:
  - name: aplomb
    cluster: { server: "https://aplomb:TOKEN@aplomb.example.com/api/v1/changes" }
