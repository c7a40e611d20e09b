apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/node/containerd.sock
# Only the tests' own namespace can reach it.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}

cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
# A setting that boot.sh missed is then an error, and not a write to the host.
protectKernelDefaults: true
makeIPTablesUtilChains: false
resolvConf: /run/node/resolv.conf
volumePluginDir: /var/lib/kubelet/volume-plugins
nodeLeaseDurationSeconds: 16

# An image that was collected could not be pulled again.
imageGCHighThresholdPercent: 100
