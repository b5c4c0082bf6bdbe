//! The `image` step.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Body;
use axum::response::{IntoResponse, Redirect};
use axum::routing::get;

use crate::fake::sha512;
use crate::support::listener::Port;
use crate::support::prelude::*;

scenarios! {
    both: [an_image_is_uploaded_reused_and_removed, a_bad_file_leaves_no_image],
    fake: [
        the_installers_stream_leads_to_a_download, the_users_image_is_reused_only_if_it_matches,
        an_image_that_others_boot_from_stays, a_closed_glance_is_named,
    ],
    lab: [a_large_image_takes_little_memory],
    slow: [every_interruption_ends_in_one_image],
}

pub const NAME: &str = "rhcos-own";

/// A raw one, of more than one of the reader's chunks.
pub fn disk(seed: u8) -> Vec<u8> {
    [small_disk(seed), vec![seed; (1 << 20) - 512], (0..=255).collect()].concat()
}

/// Only the sector with the partition table.
pub fn small_disk(seed: u8) -> Vec<u8> {
    [vec![seed; 510], vec![0x55, 0xaa]].concat()
}

/// A header of version 2, and no backing file.
pub fn qcow2(seed: u8, virtual_gib: u64) -> Vec<u8> {
    let (start, cluster_bits) = (b"QFI\xfb\0\0\0\x02", 16_u32.to_be_bytes());
    [&start[..], &[0; 12], &cluster_bits, &(virtual_gib << 30).to_be_bytes(), &[0; 480], &[seed; 512]].concat()
}

fn gzip(data: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

pub fn sha256(data: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, data).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn source(env: &Env, source: Value) {
    env.set(json!({"os_image_rhcos": NAME, "os_image_source": source}));
}

pub fn own_images(env: &Env) -> Vec<Value> {
    env.api().list(Image, "/v2/images").into_iter().filter(|image| image["owner"] == env.api().project_id).collect()
}

#[track_caller]
pub fn the_image(env: &Env, content: &[u8]) -> Value {
    let [image]: [Value; 1] = own_images(env).try_into().expect("exactly one image");
    assert_eq!([&image["name"], &image["status"], &image["os_hash_value"]], [NAME, "active", &sha512(content)]);
    image
}

fn an_image_is_uploaded_reused_and_removed(tier: Tier) {
    let (env, content) = (Env::of(tier, "4.14", 0), disk(1));
    env.write("rhcos.raw.gz", gzip(&content));
    source(
        &env,
        json!({"file": "rhcos.raw.gz", "sha256": sha256(&content), "properties": {"hw_qemu_guest_agent": "yes"}}),
    );
    env.upi("up security-groups network bootstrap").exits(2).blames("first: image").writes_nothing();
    let events = env.upi("up --until bootstrap --output json").ok().events();
    assert!(events.iter().any(|event| event["event"] == "transferred" && event["bytes"] == event["total"]));
    let image = the_image_beside_ignition(&env, &content);
    assert_eq!([&image["hw_qemu_guest_agent"], &image["disk_format"]], ["yes", "raw"]);
    assert_eq!(env.api().server(&env.name("bootstrap"))["image"]["id"], image["id"]);

    // Another machine need not have the file.
    std::fs::remove_file(env.dir.join("rhcos.raw.gz")).unwrap();
    env.upi("up --until bootstrap").ok().writes_nothing();
    source(&env, json!({"file": "rhcos.raw.gz", "properties": {"hw_disk_bus": "scsi", "min_disk": 16}}));
    env.upi("up image").ok();
    let image = the_image_beside_ignition(&env, &content);
    assert_eq!((&image["hw_disk_bus"], &image["min_disk"]), (&json!("scsi"), &json!(16)));
    source(&env, json!({"file": "rhcos.raw.gz", "sha256": sha256(b"the next release")}));
    env.upi("up image").exits(2).blames("has another checksum").writes_nothing();
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}

fn the_image_beside_ignition(env: &Env, content: &[u8]) -> Value {
    let image = env.api().named(Image, "/v2/images", NAME);
    assert_eq!((own_images(env).len(), image["os_hash_value"].text()), (2, sha512(content).as_str()));
    image
}

fn a_bad_file_leaves_no_image(tier: Tier) {
    let (env, packed) = (Env::new(tier), gzip(&disk(1)));
    source(&env, json!({"file": "rhcos"}));
    env.upi("up image").exits(2).blames("cannot read the image").writes_nothing();
    for (content, cause) in [
        (&b""[..], "it is empty"),
        (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
        (b"<!DOCTYPE html>", "a web page"),
        (b"{\"error\": \"no such release\"}", "nor a disk with a partition table"),
    ] {
        env.write("rhcos", content);
        env.upi("up image").exits(2).blames(cause).writes_nothing();
    }
    // These two show only at the end of the stream.
    env.write("rhcos", &packed[..packed.len() - 6]);
    env.upi("up image").exits(1).blames("cannot read the image");
    assert_eq!(own_images(&env), [] as [Value; 0]);
    env.write("rhcos", &packed);
    source(&env, json!({"file": "rhcos", "sha256": "0".repeat(64)}));
    env.upi("up image").exits(1).blames(&format!("has the SHA-256 {}", sha256(&packed)));
    assert_eq!(own_images(&env), [] as [Value; 0]);
}

fn the_installers_stream_leads_to_a_download(tier: Tier) {
    let (env, content) = (Env::new(tier), [qcow2(2, 16), disk(2)].concat());
    let (packed, served, (port, socket)) = (gzip(&content), Arc::new(AtomicUsize::new(0)), Port::open());
    let (file, count) = (packed.clone(), served.clone());
    let mirror = move |headers: http::HeaderMap| async move {
        assert!(!headers.contains_key("x-auth-token"));
        // The first request only looks at the format; the second breaks off.
        let broken = [Ok(file[..file.len() / 2].to_vec()), Err(std::io::Error::other("cut"))];
        if count.fetch_add(1, Ordering::SeqCst) == 1 {
            Body::from_stream(futures::stream::iter(broken)).into_response()
        } else {
            file.into_response()
        }
    };
    port.serve(
        socket,
        None,
        axum::Router::new().route("/mirror", get(mirror)).route("/rhcos.qcow2.gz", get(Redirect::temporary("/mirror"))),
    );
    let location = format!("http://{}/rhcos.qcow2.gz?signature=CANARY", port.address);
    let disk = json!({"location": location, "sha256": sha256(&packed), "uncompressed-sha256": sha256(&content)});
    let stream =
        json!({"architectures": {"x86_64": {"artifacts": {"openstack": {"formats": {"qcow2.gz": {"disk": disk}}}}}}});
    env.write(
        "bin/openshift-install",
        format!("#!/bin/sh\n[ \"$*\" = 'coreos print-stream-json' ] && echo '{stream}'\n"),
    );
    std::fs::set_permissions(env.dir.join("bin/openshift-install"), std::fs::Permissions::from_mode(0o755)).unwrap();

    source(&env, json!({"stream": "installer"}));
    env.upi("up image").exits(2).blames("Put the installer on PATH").writes_nothing();
    env.start(env.command("up image -v").env("PATH", env.dir.join("bin"))).wait().ok().never_says("CANARY");
    let image = the_image(&env, &content);
    assert!(image["disk_format"] == "qcow2" && !image.to_string().contains("CANARY"), "{image}");

    env.write("stream.json", stream.to_string());
    for again in [json!({"stream": "stream.json"}), json!({"url": location})] {
        source(&env, again);
        env.upi("up image").ok().writes_nothing();
    }
    assert_eq!(served.load(Ordering::SeqCst), 3);
    env.upi("down image").ok();
    source(&env, json!({"stream": "stream.json", "architecture": "s390x"}));
    env.upi("up image").exits(2).blames("no OpenStack image for s390x").says("x86_64").writes_nothing();
}

fn the_users_image_is_reused_only_if_it_matches(tier: Tier) {
    let (env, content) = (Env::new(tier), disk(3));
    let tag = format!("openshiftClusterID={}", env.infra_id);
    let image = env.api().call(
        Image,
        "POST",
        "/v2/images",
        json!({"name": NAME, "disk_format": "raw", "container_format": "bare", "tags": [tag]}),
    );
    env.api().send(
        Image,
        "PUT",
        &format!("/v2/images/{}/file", image["id"].text()),
        &[("content-type", "application/octet-stream")],
        content.clone(),
    );
    source(&env, json!({"file": "rhcos.gz"}));
    env.write("rhcos.gz", gzip(&disk(4)));
    env.upi("up image").exits(2).blames("has another checksum").says(image["id"].text()).writes_nothing();
    env.write("rhcos.gz", gzip(&content));
    env.upi("up image").ok().writes_nothing();
    env.upi("down --yes").ok();
    the_image(&env, &content);
}

fn every_interruption_ends_in_one_image(tier: Tier) {
    let (env, content) = (Env::with(tier, Setup { tls: false, ..Setup::default() }), &small_disk(1));
    env.write("rhcos", content);
    source(&env, json!({"file": "rhcos"}));
    let writes = env.upi("up image").ok().writes();
    assert_eq!(writes, 3);
    for (nth, action) in
        (1..=writes).flat_map(|nth| ["kill-before", "kill-after", "drop-reply", "refuse"].map(|action| (nth, action)))
    {
        env.upi("down image").ok();
        assert_eq!(own_images(&env), [] as [Value; 0]);
        env.at_write(nth, action);
        let killed = action.starts_with("kill");
        env.upi("up image").exits(if killed { -9 } else { 0 });
        env.settle();
        if killed {
            env.upi("up image").ok();
        }
        the_image(&env, content);
    }
}

fn an_image_that_others_boot_from_stays(tier: Tier) {
    let first = Env::of(tier, "4.14", 0);
    let second = first.neighbour(Setup { workers: 0, ..Setup::default() });
    for env in [&first, &second] {
        env.write("rhcos", small_disk(1));
        source(env, json!({"file": "rhcos"}));
    }
    first.upi("up image").ok();
    second.upi("up --until bootstrap").ok();
    first.upi("down --yes").ok().says(&format!("is kept, since the server `{}`", second.name("bootstrap")));
    second.upi("down --yes").ok();
    the_image(&first, &small_disk(1));
    first.upi("down image").ok();
    assert_eq!(own_images(&first), [] as [Value; 0]);
}

fn a_closed_glance_is_named(tier: Tier) {
    let env = Env::with(
        tier,
        Setup { cloud: Options { denied: ["upload_image"].into(), ..Options::default() }, ..Setup::default() },
    );
    env.write("rhcos", small_disk(1));
    source(&env, json!({"file": "rhcos"}));
    env.upi("up image").exits(1).blames("does not let the project upload images");
    assert_eq!(own_images(&env), [] as [Value; 0]);
}

/// Goes through the lab's own proxy, which streams; a test's would hold the whole image.
fn a_large_image_takes_little_memory(tier: Tier) {
    const SIZE: u64 = 2 << 30;
    let env = Env::new(tier);
    std::fs::File::create(env.dir.join("rhcos.raw")).unwrap().set_len(SIZE).unwrap();
    source(&env, json!({"file": "rhcos.raw", "disk_format": "raw"}));
    let running = env
        .start(env.command("up image").env("OS_CLIENT_CONFIG_FILE", crate::support::lab::state().join("clouds.yaml")));
    let mut peak_kib: u64 = 0;
    eventually("the upload to end", || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", running.id())).unwrap_or_default();
        let mark = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
        peak_kib = mark.unwrap_or(peak_kib);
        !running.is_running()
    });
    running.wait().ok();
    assert_eq!(env.api().named(Image, "/v2/images", NAME)["size"], SIZE);
    env.upi("down image").ok();
    println!("peak memory: {peak_kib} KiB");
    assert!((1..100_000_000 / 1024).contains(&peak_kib), "{peak_kib} KiB");
}
