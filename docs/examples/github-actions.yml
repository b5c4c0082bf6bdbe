# Expects upi and openshift-install on the runner, ci/inventory.yaml in the repository, and two secrets.
name: e2e
on:
  push:
  schedule:
    - cron: "17 * * * *"

permissions:
  contents: read

env:
  OS_CLOUD: ci

jobs:
  e2e:
    if: github.event_name == 'push'
    runs-on: self-hosted
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - name: Write the credentials
        env:
          CLOUDS_YAML: ${{ secrets.CLOUDS_YAML }}
          INSTALL_CONFIG: ${{ secrets.INSTALL_CONFIG }}
        run: |
          umask 077
          mkdir -p cluster artifacts
          printenv CLOUDS_YAML > clouds.yaml
          printenv INSTALL_CONFIG > cluster/install-config.yaml
          cp ci/inventory.yaml cluster/
      - name: Make the Ignition files
        run: upi prepare --dir cluster
      - name: Install
        run: upi up --dir cluster -e os_disposable=true --timeout 90m --junit artifacts/up.xml
      - name: Test
        timeout-minutes: 60
        run: KUBECONFIG=$PWD/cluster/auth/kubeconfig make e2e
      - name: Gather evidence
        if: failure()
        run: upi gather --dir cluster --timeout 3m --archive artifacts/gather.tar.gz
      - name: Remove the cluster
        if: always()
        run: upi down --dir cluster --yes --delete-volumes --timeout 20m --junit artifacts/down.xml
      - name: Remove the credentials
        if: always()
        run: rm -rf clouds.yaml cluster
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: e2e
          path: artifacts

  # For the jobs whose runner died before it could clean up.
  reap:
    if: github.event_name == 'schedule'
    runs-on: self-hosted
    steps:
      - name: Write the credentials
        env:
          CLOUDS_YAML: ${{ secrets.CLOUDS_YAML }}
        run: umask 077 && printenv CLOUDS_YAML > clouds.yaml
      - name: Reap
        run: upi reap --older-than 6h --yes --delete-volumes
      - name: Remove the credentials
        if: always()
        run: rm -f clouds.yaml
