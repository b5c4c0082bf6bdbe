# The public clouds that openstacksdk 4.24 knows by name, with the keys that matter to upi.
auro: {auth_url: "https://api.van2.auro.io:5000/v3", region_name: RegionOne, requires_floating_ip: true,
       user_domain_name: Default, project_domain_name: Default}
binero: {auth_url: "https://auth.binero.cloud:5000/v3", regions: [europe-se-1]}
bluebox: {region_name: RegionOne}
catalyst: {auth_url: "https://api.cloud.catalyst.net.nz:5000/v2.0", regions: [nz-por-1, nz_wlg_2], image_format: raw}
citycloud: {auth_url: "https://{region_name}.citycloud.com:5000/v3/", regions: [Buf1, Fra1, Sto2, Kna1, dx1, tky1],
            requires_floating_ip: true, image_format: raw}
conoha: {auth_url: "https://identity.{region_name}.conoha.io", regions: [sin1, sjc1, tyo1]}
dreamcompute: {auth_url: "https://iad2.dream.io:5000", region_name: RegionOne, image_format: raw}
elastx: {auth_url: "https://ops.elastx.cloud:5000/v3", region_name: se-sto}
entercloudsuite: {auth_url: "https://api.entercloudsuite.com/", regions: [it-mil1, nl-ams1, de-fra1]}
fuga: {auth_url: "https://identity.api.fuga.io:5000", regions: [cystack], user_domain_name: Default,
       project_domain_name: Default, status: deprecated, message: its endpoint has stopped answering}
limestonenetworks: {auth_url: "https://auth.cloud.lstn.net:5000/v3", regions: [us-dfw-1, us-slc], image_format: raw}
otc: {auth_url: "https://iam.{region_name}.otc.t-systems.com/v3", regions: [eu-de, eu-nl], image_format: qcow2}
otc-swiss: {auth_url: "https://iam-pub.eu-ch2.sc.otc.t-systems.com/v3", regions: [eu-ch2], image_format: qcow2}
ovh-us: {auth_url: "https://auth.cloud.ovh.us/", regions: [US-EAST-VA-1, US-WEST-OR-1, US-EAST-VA, US-WEST-OR],
         user_domain_name: Default, project_domain_name: Default, floating_ip_source: None}
rackspace: {auth_url: "https://identity.api.rackspacecloud.com/v2.0/", regions: [DFW, HKG, IAD, ORD, SYD, LON],
            has_network: false, floating_ip_source: None, secgroup_source: None, image_api_use_tasks: true,
            image_format: vhd}
switchcloud: {auth_url: "https://identity.compute.cloud.switch.ch/v3", regions: [zhw, zhc], image_format: raw}
switchengines: {auth_url: "https://keystone.cloud.switch.ch:5000/v3", regions: [LS, ZH], image_format: raw}
zetta: {auth_url: "https://identity.api.zetta.io/v3", regions: [no-osl1]}

# These publish their own.
ovh: {profile: "https://ovhcloud.com"}
vexxhost: {profile: "https://vexxhost.com"}

betacloud: {status: shutdown}
ibmcloud: {status: shutdown}
internap: {status: shutdown}
ultimum: {status: shutdown}
unitedstack: {status: shutdown}
