"""Mutators as a platform team would have them, and Pods and Jobs for them."""

import yaml

from tests.support.generate import varied_pod
from tests.support.odd_pods import odd_pod
from tests.support.reviews import deployment

NATIVE_API = (
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    "--feature-gates=MutatingAdmissionPolicy=true",
)
ORDINARY = yaml.safe_load("""
- use: default-labels
  resources: [pods, jobs]
  with: {labels: {team: unowned}, annotations: {example.com/seen: "yes"}}
- use: default-resources
  with: {requests: {cpu: 1000m, memory: 128Mi}, limits: {memory: 512Mi}}
- use: default-fields
  with:
    fields: {spec: {securityContext: {seccompProfile: {type: RuntimeDefault}}}}
    containers: {securityContext: {capabilities: {drop: [NET_RAW]}}}
- use: rewrite-registry
  with: {from: docker.io, to: mirror.example.com/hub}
- use: inject-container
  with:
    initContainers:
      - {name: mesh, image: "mesh:1.4", restartPolicy: Always, resources: {limits: {memory: 1Gi}},
         volumeMounts: [{name: mesh, mountPath: /mesh}]}
    volumes: [{name: mesh, emptyDir: {}}]
""")
PATCHES = yaml.safe_load("""
- use: cel-patch
  name: ndots
  resources: [pods]
  with:
    when: "!object.spec.?dnsConfig.?options.orValue([]).exists(option, option.name == 'ndots')"
    append: [{path: spec.dnsConfig.options, value: "{'name': 'ndots', 'value': '1'}"}]
- use: cel-patch
  name: always-pull
  resources: [pods]
  with: {set: [{path: "spec.containers[*].imagePullPolicy", value: "'Always'"}]}
- use: cel-patch
  name: tolerate
  resources: [pods]
  with: {append: [{path: spec.tolerations, value: "{'key': 'spot', 'operator': 'Exists'}"}]}
- use: cel-patch
  name: evictable
  resources: [pods]
  with:
    when: "variables.volumes.exists(volume, has(volume.emptyDir))"
    variables: [{name: volumes, expression: "object.spec.?volumes.orValue([])"}]
    set: [{path: "metadata.annotations['example.com/evict']", value: "'true'"}]
    remove: [metadata.labels.tier]
""")
CHOOSY = yaml.safe_load("""
- use: default-fields
  name: non-root
  objectSelector: {team: shop}
  with:
    fields: {spec: {hostUsers: false}}
    containers:
      securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false}
      terminationMessagePolicy: FallbackToLogsOnError
- use: default-fields
  name: ttl
  resources: [jobs]
  with: {fields: {spec: {ttlSecondsAfterFinished: 900}}}
- use: rewrite-registry
  name: nearby
  namespaceSelector: {near: "true"}
  with: {from: registry.example.com/a, to: near.example.com/a}
- use: inject-container
  name: logs
  matchConditions: [{name: by-a-person, expression: "!request.userInfo.username.startsWith('system:')"}]
  with: {containers: [{name: logs, image: "registry.example.com/a/logs:1", ports: [{containerPort: 2020}]}]}
- use: default-labels
  name: on-trial
  mode: audit
  with: {labels: {trial: "yes"}}
""")
EXCEPTIONS = [
    {"policy": "default-resources", "reason": "r", "names": ["excepted-*"]},
    {"policy": "rewrite-registry", "reason": "r", "names": ["dated-*"], "expires": "2099-01-01"},
]


def any_pod_or_job(random, number):
    made = random.choice([odd_pod, varied_pod, varied_pod])(random)
    name = f"{random.choice(['web', 'web', 'web', 'excepted', 'dated'])}-{number}"
    if random.random() < 0.15:
        return deployment(made, name, "Job")
    made["metadata"].pop("name", None)
    made["metadata"] |= {"generateName": f"{name}-"} if random.random() < 0.3 else {"name": name}
    return made
