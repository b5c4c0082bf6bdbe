//! The command line. Scripts depend on every name in it.
//!
//! A command's first paragraph goes into docs/commands.md, and all of them into `--help` and its man page.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, Parser, Subcommand};

use crate::base::error::{Error, Result};
use crate::commands::{
    App, Exit, backup, check, config, credentials, down, examples, gather, init, list, manual, outputs, plan, power,
    prepare, reap, render, replace, status, test, up,
};
use crate::config::files::parse_duration;
use crate::config::inventory::JumpHost;
use crate::report::Format;

/// Installs OpenShift on OpenStack with user-provisioned infrastructure, and removes it again
#[derive(Parser)]
#[command(name = "upi", version, max_term_width = 110)]
#[command(after_help = examples::OVERVIEW, mut_subcommands = examples::add_to)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Subcommand, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Command {
    /// Write an inventory from install-config.yaml and what the cloud has
    ///
    /// It never overwrites an inventory, and only reads from the cloud. On a terminal it asks for each value that no
    /// flag gives, unless --yes is set. Otherwise it takes the defaults, and exits with 2 where there is none. -e sets
    /// any other key.
    ///
    /// From install-config.yaml it carries over the machine networks, VIPs, floating IPs, resolvers, subnet, balancer,
    /// platform, Kuryr and proxy, and each role's zones, root volume, group policy, networks and security groups.
    /// Floating IPs that the file does not name are `auto`. The default image is rhcos-NAME or rhcos. With the platform
    /// `none` the balancer is yours, unless you pass -e os_load_balancer=Octavia.
    ///
    /// The inventory is of generation 4.14, in which nothing is made before the installer has run. With IPv6 it is of
    /// generation 4.21, because the installer needs the VIPs that Neutron picks.
    ///
    /// With --infra-id it names what the cloud cannot tell, such as hooks, Ignition snippets and the `nova` block. Add
    /// those before you make machines. Put a kubeconfig at auth/kubeconfig first, to recover labels and taints too.
    Init(init::Args),
    /// Make the UPI guide's edits to the installer's files, through to the Ignition configs
    ///
    /// Without openshift-install on PATH, it makes the edits that are due and prints the command to run next. Run it
    /// again to resume. It refuses a folder that holds an earlier cluster's auth/ files, metadata.json or installer
    /// state, since the installer would overwrite the credentials and reuse the old signers. The installer is ended
    /// after 30 minutes or 1 MiB of output.
    ///
    /// In install-config.yaml it sets the VIPs, the masters' count and the machine network, sets every compute pool's
    /// count to 0, and gives a flavor to a pool that has none. Where the inventory calls for them, it also sets the
    /// cloud's name, controlPlanePort or machinesSubnet (removing externalDNS), the IPv6 or Kuryr ranges and network
    /// type, and a user-managed balancer. With IPv6 alone it removes the IPv4 ranges, the external network and the
    /// floating IPs. Other values are kept in order, but comments are lost.
    ///
    /// Among the manifests it removes the masters' Machines, their ControlPlaneMachineSet and the workers' MachineSets,
    /// and sets mastersSchedulable.
    ///
    /// In generations 4.15 and 4.21 it first does what `upi up network` does, and writes netid.json for a new cluster
    /// of 4.21. `upi down network` removes that network again.
    ///
    /// It keeps your file as install-config.yaml.orig (later versions get .2, .3 and so on), the edited one as
    /// install-config.yaml.prepared, and the changed manifests in manifests.orig/. Only you can read them, and the
    /// first two hold the pull secret.
    Prepare(prepare::Args),
    /// Make the cloud match the inventory, through to a finished install. Run it again to resume
    ///
    /// The steps are image, security-groups, network, dns, ignition, bootstrap, control-plane, compute-nodes,
    /// bootstrap-complete, bootstrap-cleanup, approve-csrs, install-complete and nova. A step whose prerequisites are
    /// missing names them and exits with 2. If anything in the plan cannot be undone, such as releasing a floating IP,
    /// it shows the whole plan and asks.
    ///
    /// Once there are masters, a removed bootstrap server comes back only if you name that step, and never after
    /// bootstrap is complete.
    ///
    /// On a running cluster, new workers boot from the cluster's current worker Ignition config, or from worker.ign
    /// where the API offers none. A vanished worker is made again on its old port, after its `drain` and `delete`
    /// hooks. While Kubernetes does not answer, the workers are left alone. A label or taint that leaves the inventory
    /// is removed only if upi set it and nobody has changed it since.
    ///
    /// --prune brings new workers in first, and then drains the surplus ones side by side.
    ///
    /// --watch reads the inventory again in each round, and backs off for up to ten minutes after a failure. It exits
    /// with 1 once the cluster is removed, and with 0 at --timeout.
    ///
    /// --down-on-failure removes nothing after a refusal, a signal or a finished install, and keeps persistent volumes.
    /// Beyond --timeout, its gathering may take 3 minutes (10 with SSH) and its removal 30.
    Up(up::Args),
    /// Remove the cluster, or some steps' part of it
    ///
    /// The steps are nova, bootstrap (which includes ignition), ignition, control-plane, compute-nodes, load-balancers,
    /// containers, volumes, dns, network, image and security-groups. load-balancers are those of the cluster's
    /// Services; the ones that upi makes go with network.
    ///
    /// It asks before it deletes a server that has run, containers or storage. While the cluster has nodes, it asks for
    /// every step but bootstrap and ignition. With --infra-id, a cluster that does not exist is only a warning, so that
    /// a clean-up can run twice.
    ///
    /// A router stays while someone else's server or balancer is behind it. A trunk on one of the cluster's ports is
    /// deleted, and on a node's port its subports are too. An empty server group that only looks like a MachineSet's is
    /// listed as kept.
    ///
    /// A cluster can do without Octavia, Swift, Cinder, Manila and Designate. If one of them holds something of upi's
    /// and cannot be read, `down` fails. If it may hold what the cluster made for itself, `down` fails when the service
    /// is failing, and skips it when it is closed to you. `has_SERVICE: false` in clouds.yaml skips a service for good.
    ///
    /// Only the user who made an application credential can delete it, and not through a restricted credential. `down`
    /// names any that it has to leave.
    Down(down::Args),
    /// Print what `up` or `down` would do, and change nothing
    ///
    /// A task includes its parts. Creating anything includes its tags, and an image's content. Creating a server
    /// includes its root volume and its Node's labels and taints, and for bootstrap the shim's access. Deleting a node
    /// includes its drain, ports, trunk, root volume and Node, and for a compute host its guests' migrations, its guard
    /// and its record in Nova. Running a job includes deleting its earlier run.
    ///
    /// The lease, the record, the journals in kube-system and the approvals of certificate requests are written without
    /// a task.
    ///
    /// Planning labels and taints needs the cluster's API. --until compute-nodes plans the cloud alone.
    Plan(plan::Args),
    /// Show each step's state, the machines and nodes, drift, and what to do next
    ///
    /// The cluster's phase is planning, install, operational, drain, upgrade, rollback, replace, stopped, start or
    /// delete. In JSON it is `lifecycle`, and each node's is `phase` in `machines`.
    Status(status::Args),
    /// Print the cluster's addresses and IDs for other tools
    ///
    /// The keys are infra_id, domain, api_url, console_url, api_fip, ingress_fip, api_vip, ingress_vip, network_id,
    /// subnet_id, kubeconfig and machines. Asking for a key that has no value exits with 1. In dual stack the addresses
    /// are the IPv4 ones.
    ///
    /// The format env sets UPI_KEY for each key, and UPI_MASTER_ADDRESSES and UPI_WORKER_ADDRESSES. The format ansible
    /// names each pool's group pool_NAME, and has the keys as upi_KEY variables.
    Outputs(outputs::Args),
    /// Report every fault that can be known in advance, all at once. `up` runs the same checks first
    ///
    /// Before the installer has run, it takes NAME-XXXXX for the infra ID, leaves out `certificates` and `agreement`,
    /// and adds what `prepare` would refuse. Afterwards `agreement` reads the copy of install-config.yaml that
    /// `prepare` keeps.
    ///
    /// To learn what the cloud's policy allows, it may ask Neutron for a port or Octavia for a balancer that cannot
    /// exist. Nothing is made.
    ///
    /// It also heeds the vendor's profile, whose keys your own cloud may override. It refuses `status: shutdown`, a
    /// secgroup_source or floating_ip_source other than neutron, and an upload to a cloud with image_api_use_tasks. It
    /// warns of `status: deprecated`, requires_floating_ip and another image_format.
    Check(check::Args),
    /// Check that the cloud matches the inventory and that the cluster is healthy. Exits with 3 if not
    ///
    /// `cloud` fails if `up`, `up --prune` or `upgrade` would have work. `api` fails if Kubernetes does not answer, and
    /// the checks that need it are then left out. `nodes` fails if a machine has no Node, or a Node is not Ready or not
    /// initialized. `operators` fails if one is degraded or not available. `certificates` fails if a request that upi
    /// would approve is pending. `credential` logs in with what the cluster stores. Nova's conditions and the commands
    /// in os_checks are checks too.
    Test,
    /// Replace the workers whose flavor, image, root volume, zone or key pair differ from the inventory
    ///
    /// It refuses a cluster that fails any check of `upi test` but `cloud`. Each new node must pass `api`, `nodes`,
    /// `certificates` and your own checks, which get UPI_NODE. `operators` must pass once it is in service. With
    /// --max-surge above 1 the pools roll side by side, if the quota has room. With --no-surge, one worker goes first,
    /// alone.
    ///
    /// A signal, --timeout or a failing hook stops an upgrade without undoing it. If you correct the inventory
    /// meanwhile, the next `upgrade` undoes the old attempt and starts a new one.
    ///
    /// Local data is a claimed local or hostPath PersistentVolume, any other that is tied to the node, or a pod without
    /// an owner. A pod's own hostPath mounts, emptyDir volumes, finished and debug pods, and pods in openshift-*
    /// namespaces do not count.
    Upgrade(replace::UpgradeArgs),
    /// Return the nodes of the last upgrade to what they were, or undo an unfinished replacement
    ///
    /// It goes back one upgrade, once, and does not need a healthy cluster. It exits with 1 if a check still fails at
    /// the end. Afterwards the nodes differ from the inventory, until you edit that or upgrade again.
    Rollback(replace::Options),
    /// Make one worker or master anew
    ///
    /// A worker gets a surge node only if it is Ready. A master is drained, and then loses its Node, its etcd member,
    /// its server and its etcd certificates. After each master comes or goes, upi waits up to twice --node-timeout for
    /// the control plane's latest revision. A quorum guard that you lifted yourself is yours to restore.
    Replace(replace::ReplaceArgs),
    /// Power the cluster off in order, and say by when it must run again
    ///
    /// It cordons all nodes, gives each worker's pods 15 seconds, and powers off the workers and then the masters, a
    /// MachineSet's servers included. It disables the members of upi's balancers, except with Octavia's OVN provider,
    /// which would not take them back. While the cluster is stopped, `up`, `backup` and the replacements refuse to run;
    /// `down` works.
    Stop(power::StopArgs),
    /// Power on what is off, and wait until the cluster is healthy
    ///
    /// It takes servers that are off, paused, suspended or shelved, whoever did that, and lifts the cordons of `stop`.
    /// It waits up to 45 minutes for the kubelets and the operators.
    Start(power::StartArgs),
    /// Take a backup of etcd, and bring it here
    ///
    /// The two files hold every secret of the cluster, so only you can read them. They are called .partial-* until both
    /// match the master's checksums. Nothing stays on the master: after a killed run, the pod that holds them ends
    /// within two hours.
    Backup(backup::Args),
    /// Make the cluster an application credential of its own, or replace it
    ///
    /// The credential does not expire, and has all of your roles in the project but an administrator's. upi itself
    /// keeps using your login. If you run the installer yourself, do as `prepare` prints, since a secure.yaml or OS_*
    /// variables would be merged into the new login.
    ///
    /// Keystone refuses a credential to a trust or a restricted credential: log in as yourself. With multi-factor
    /// rules, one must name application_credential alone. A federated user needs a role in the project; roles from
    /// mapped groups last only for the provider's authorization_ttl.
    ///
    /// `rotate` puts the new credential into the Secret kube-system/openstack-credentials, waits up to 20 minutes for
    /// the operators to take it, and deletes the earlier ones that upi made. In the cloud credential operator's manual
    /// mode, the operators' copies are yours to update. A rotation that is cut short leaves a login that works.
    Credentials(credentials::Args),
    /// Print the resolved inventory and cloud settings, with secrets hidden, without logging in
    ///
    /// A file may have 4 MiB, or 32 MiB if it is an Ignition config, and 64 levels of nesting. With its aliases
    /// expanded, a YAML file may have 100,000 values and 16 MiB. An INI inventory may have 10,000 hosts and variables.
    /// The inventory with its group_vars/, host_vars/ and -e files may have 1,000 files in folders 8 deep, 200,000
    /// values and 16 MiB, and 1,000 encrypted files and values.
    ///
    /// A template may have 500 words and signs and 8 levels of brackets, and take 10,000 steps. All templates together
    /// may read and make 1 MiB of text, with references 100 deep.
    ///
    /// A cluster may have 5,000 nodes, and a list or map 1,000 entries. All pools together may have 50,000 settings,
    /// counting those that they inherit.
    ///
    /// An inventory is read as INI unless its name ends in .yaml, .yml or .json, or it starts like YAML. A Vault
    /// password is looked for only when an encrypted value is needed, and every password is tried, whatever its label.
    Config,
    /// Print the Kubernetes objects that `up` would apply, with secrets hidden
    Render,
    /// Write one archive of evidence about a failed install, with secrets removed
    ///
    /// In the archive, about.json names whatever could not be read. servers/ has each server's fault and the last
    /// 10,000 lines of its console, and openstack/ the other resources. kubernetes/ has the Nodes, certificate
    /// requests, operators, version and warning events. upi/ has the resolved inventory and the log of earlier runs.
    ///
    /// No user data, Ignition file, kubeconfig or Secret is included. Credentials, private keys and token-shaped text
    /// are hidden, and so is the pull secret if the folder still has it. Names and addresses remain, and so would a
    /// secret of your own that a machine printed.
    ///
    /// An unreachable Kubernetes API is a warning. If the login to the cloud fails, the rest is still written, and the
    /// exit status is 1.
    ///
    /// --ssh adds the installer's log-bundle/ from the bootstrap machine, and in masters/ each master's last 200,000
    /// lines of journal. It logs in as core, through a jump host or through os_bootstrap_fip, which os_ssh_sources must
    /// open. The machines' host keys cannot be known and are not checked, so no agent is forwarded. Each machine has 10
    /// minutes and 256 MiB. With such a way in, a failed bootstrap-complete also names the service that failed.
    Gather(gather::Args),
    /// List the clusters in the project, whoever built them
    ///
    /// It finds each cluster that has a security group, network or server. The phase of one that the playbooks or the
    /// installer built is `unrecorded` until `upi up` adopts it.
    List,
    /// Remove the disposable clusters that have been left too long
    ///
    /// A cluster's age counts from the creation of its master security group, by the cloud's clock. It cannot tell
    /// whether a job still uses a cluster. It reads no inventory, so it leaves a cluster whose compute hosts may have
    /// guests, and goes on with the others.
    Reap(reap::Args),
    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Print or write the man pages
    Man(manual::Man),
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Common options")]
pub struct Global {
    /// The installer's folder
    #[arg(long, global = true, default_value = ".", value_name = "DIR")]
    pub dir: PathBuf,
    /// The inventory [default: DIR/inventory.yaml]
    #[arg(short, long, global = true, value_name = "FILE")]
    pub inventory: Option<PathBuf>,
    /// Set inventory variables as Ansible does: key=value, JSON or YAML, or @FILE
    #[arg(short = 'e', long = "extra-vars", global = true, value_name = "VARS")]
    pub extra_vars: Vec<String>,
    /// The entry in clouds.yaml [default: OS_CLOUD, then the one in metadata.json, then the OS_* variables]
    #[arg(long, global = true, value_name = "NAME")]
    pub cloud: Option<String>,
    /// The cluster's kubeconfig, for hooks too. Another cluster's is refused [default: DIR/auth/kubeconfig]
    #[arg(long, global = true, value_name = "FILE", value_parser = |path: &str| std::path::absolute(path))]
    pub kubeconfig: Option<PathBuf>,
    /// Where to connect for the API's name. The certificate is still checked by that name
    #[arg(long, global = true, value_name = "ADDRESS")]
    pub api_address: Option<IpAddr>,
    /// Reach the cluster, and a cloud that needs it, through SSH
    #[arg(long, global = true, value_name = "[USER@]HOST[:PORT]")]
    pub jump_host: Option<JumpHost>,
    /// The format of the results
    #[arg(long, short, global = true, value_enum, default_value_t)]
    pub output: Format,
    /// Stop after this long in all, such as 90m
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// The most requests to have open at once
    #[arg(long, global = true, value_name = "N", default_value_t = 12, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub concurrency: u16,
    /// Also write a JUnit report
    #[arg(long, global = true, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Delete machines and data without asking. Needed without a terminal
    #[arg(long, short, global = true)]
    pub yes: bool,
    /// Show each request, and the critical path
    #[arg(short, long, global = true, action = ArgAction::Count, conflicts_with = "quiet")]
    pub verbose: u8,
    /// Show only results and errors
    #[arg(short, long, global = true)]
    pub quiet: bool,
    #[command(flatten)]
    pub vault: crate::config::vault::Options,
}

impl Command {
    pub fn name(&self) -> &'static str {
        self.into()
    }

    /// Such a command's JSON is one event a line; any other's is one document.
    pub fn changes_things(&self) -> bool {
        if let Command::Reap(args) = self {
            return !args.dry_run;
        }
        matches!(
            self,
            Command::Init(_)
                | Command::Prepare(_)
                | Command::Up(_)
                | Command::Down(_)
                | Command::Upgrade(_)
                | Command::Rollback(_)
                | Command::Replace(_)
                | Command::Stop(_)
                | Command::Start(_)
                | Command::Backup(_)
                | Command::Credentials(_)
        )
    }

    pub async fn run(self, app: &App) -> Result<Exit> {
        if app.global.output == Format::Markdown && !matches!(self, Command::Plan(_)) {
            return Err(Error::refused("--output markdown is only for `upi plan`").hint("Use text or json"));
        }
        match self {
            Command::Outputs(args) => Box::pin(outputs::run(app, args)).await,
            Command::Init(args) => Box::pin(init::run(app, args)).await,
            Command::Prepare(args) => Box::pin(prepare::run(app, args)).await,
            Command::Up(args) => Box::pin(up::run(app, args)).await,
            Command::Down(args) => Box::pin(down::run(app, args)).await,
            Command::Plan(args) => Box::pin(plan::run(app, args)).await,
            Command::Status(args) => Box::pin(status::run(app, args)).await,
            Command::Check(args) => Box::pin(check::run(app, args)).await,
            Command::Test => Box::pin(test::run(app)).await,
            Command::Upgrade(args) => Box::pin(replace::upgrade(app, args)).await,
            Command::Rollback(options) => Box::pin(replace::rollback(app, options)).await,
            Command::Replace(args) => Box::pin(replace::replace(app, args)).await,
            Command::Stop(args) => Box::pin(power::stop(app, args)).await,
            Command::Start(args) => Box::pin(power::start(app, args)).await,
            Command::Backup(args) => Box::pin(backup::run(app, args)).await,
            Command::Credentials(args) => Box::pin(credentials::run(app, args)).await,
            Command::Config => Box::pin(config::run(app)).await,
            Command::Render => Box::pin(render::run(app)).await,
            Command::Gather(args) => Box::pin(gather::run(app, args)).await,
            Command::List => Box::pin(list::run(app)).await,
            Command::Reap(args) => Box::pin(reap::run(app, args)).await,
            Command::Completions(args) => manual::completions(app, args),
            Command::Man(args) => manual::man(app, args),
        }
    }
}
