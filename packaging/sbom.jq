# CycloneDX, from `cargo metadata` less the packages that are not linked.

def purl: "pkg:cargo/\(.name)@\(.version | @uri)";

def component($type): {
  type: $type, "bom-ref": purl, name, version, purl: purl,
  # Old manifests write "MIT/Apache-2.0".
  licenses: [{expression: (.license | gsub(" */ *"; " OR "))}]
};

INDEX(.packages[]; .id) as $by_id
| .resolve.root as $upi
| {
  bomFormat: "CycloneDX", specVersion: "1.5", version: 1,
  metadata: {timestamp: (env.SOURCE_DATE_EPOCH | tonumber | todate), component: ($by_id[$upi] | component("application"))},
  components: [.packages[] | select(.id != $upi) | component("library")],
  dependencies: [.resolve.nodes[] | select($by_id[.id]) | {
    ref: ($by_id[.id] | purl),
    dependsOn: [.deps[] | select(any(.dep_kinds[]; .kind == null)) | $by_id[.pkg] // empty | purl]
  }]
}
