//! The address filters of `ansible.utils`. Where those give `false` or nothing, these say why.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use minijinja::{Error, Value};

use super::environment::invalid;

/// The address as written, plus `count`.
pub fn next_nth_usable(text: &str, count: Value) -> Result<String, Error> {
    let (range, count) = (parse(text)?, integer(&count)?);
    let usable = |address: &IpAddr| range.network() < *address && *address < range.broadcast();
    let address = add(range.addr(), count).filter(usable);
    address.map(|address| address.to_string()).ok_or_else(|| invalid(format!("{range} has no usable address {count}")))
}

pub fn nthhost(text: &str, index: Value) -> Result<String, Error> {
    Ok(nth(parse(text)?, integer(&index)?)?.to_string())
}

pub fn ipmath(text: &str, amount: Value) -> Result<String, Error> {
    let address = add(parse(text)?.addr(), integer(&amount)?);
    address.map(|address| address.to_string()).ok_or_else(|| invalid("ipmath goes past the last address"))
}

/// The `index`th subnet of that prefix length.
pub fn ipsubnet(text: &str, prefix: u8, index: Value) -> Result<String, Error> {
    let (range, index) = (parse(text)?, integer(&index)?);
    let missing = || invalid(format!("{range} has no /{prefix} subnet {index}"));
    let host_bits = range.max_prefix_len().checked_sub(prefix).filter(|_| prefix >= range.prefix_len());
    let offset = host_bits.and_then(|bits| 2_i128.checked_pow(bits.into())?.checked_mul(index)).ok_or_else(missing)?;
    Ok(format!("{}/{prefix}", nth(range, offset).map_err(|_| missing())?))
}

pub fn ipaddr(text: String, query: Option<Value>) -> Result<Value, Error> {
    let Some(query) = query else { return Ok(if parse(&text).is_ok() { text.into() } else { false.into() }) };
    let range = parse(&text)?;
    let answer = match query.to_string().as_str() {
        "address" | "ip" => range.addr().to_string(),
        "network" => range.network().to_string(),
        "netmask" => range.netmask().to_string(),
        "broadcast" => range.broadcast().to_string(),
        "net" | "subnet" | "network/prefix" => range.trunc().to_string(),
        "host" | "host/prefix" | "address/prefix" => range.to_string(),
        "prefix" => return Ok(range.prefix_len().into()),
        "first_usable" => nth(range, 1)?.to_string(),
        "last_usable" => nth(range, -2)?.to_string(),
        other => {
            let index = other.parse().map_err(|_| invalid(format!("ipaddr has no query '{other}' in upi")))?;
            format!("{}/{}", nth(range, index)?, range.prefix_len())
        }
    };
    Ok(answer.into())
}

fn parse(text: &str) -> Result<IpNet, Error> {
    let text = text.trim();
    let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    range.map_err(|_| invalid("an address filter was given something that is no address or CIDR"))
}

fn integer(value: &Value) -> Result<i128, Error> {
    value.to_string().trim().parse().map_err(|_| invalid("an address filter needs a whole number"))
}

/// A negative index counts from the end.
fn nth(range: IpNet, index: i128) -> Result<IpAddr, Error> {
    let address = if index < 0 { add(range.broadcast(), index + 1) } else { add(range.network(), index) };
    address.filter(|address| range.contains(address)).ok_or_else(|| invalid(format!("{range} has no address {index}")))
}

fn add(address: IpAddr, amount: i128) -> Option<IpAddr> {
    match address {
        IpAddr::V4(address) => {
            let bits = u128::from(address.to_bits()).checked_add_signed(amount)?;
            Some(Ipv4Addr::from_bits(bits.try_into().ok()?).into())
        }
        IpAddr::V6(address) => Some(Ipv6Addr::from_bits(address.to_bits().checked_add_signed(amount)?).into()),
    }
}
