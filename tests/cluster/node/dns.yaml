# CoreDNS runs where a cluster's DNS usually does, so that the chart's rule for DNS is tested too.
apiVersion: v1
kind: ConfigMap
metadata: {name: dns, namespace: kube-system}
data:
  Corefile: |
    .:53 {
      errors
      kubernetes cluster.local {
        kubeconfig /etc/kubernetes/admin.kubeconfig c
      }
    }
---
apiVersion: v1
kind: Pod
metadata: {name: dns, namespace: kube-system, labels: {k8s-app: kube-dns}}
spec:
  automountServiceAccountToken: false
  containers:
    - name: dns
      image: preloaded.test/sandbox:1
      command: [/busybox, chroot, /node, /usr/local/bin/coredns, -conf, /mnt/Corefile]
      resources: {requests: {cpu: 100m}}
      volumeMounts: [{name: node, mountPath: /node}, {name: config, mountPath: /node/mnt}]
  volumes:
    - {name: node, hostPath: {path: /}}
    - {name: config, configMap: {name: dns}}
---
apiVersion: v1
kind: Service
metadata: {name: dns, namespace: kube-system}
spec:
  clusterIP: 10.96.0.10
  selector: {k8s-app: kube-dns}
  ports: [{name: udp, port: 53, protocol: UDP}, {name: tcp, port: 53}]
