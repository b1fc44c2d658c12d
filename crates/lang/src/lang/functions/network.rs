//! IP addresses and prefixes in CIDR notation.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use dashu_int::IBig;
use dashu_int::ops::UnsignedAbs;

use super::{Args, Function, FunctionError, FunctionResult, Param};
use crate::lang::Release;
use crate::value::{Type, Value};

/// How many bits one step of `cidrsubnets` may add.
const MAX_NEW_BITS: u32 = 32;
/// The bits before an IPv4 address that is written as IPv6, as in `::ffff:10.0.0.1`.
const MAPPED_BITS: u32 = 96;

pub fn functions() -> Vec<Function> {
    let (prefix, number) = (|| Param::string("prefix"), Param::number);
    vec![
        Function::new("cidrcontains", [prefix(), Param::string("address")], Type::Bool, contains)
            .may_return_null(),
        Function::new("cidrhost", [prefix(), number("hostnum")], Type::String, host),
        Function::new("cidrnetmask", [prefix()], Type::String, netmask),
        Function::new(
            "cidrsubnet",
            [prefix(), number("newbits"), number("netnum")],
            Type::String,
            subnet,
        ),
        Function::new("cidrsubnets", [prefix()], Type::list(Type::String), subnets)
            .variadic(number("newbits")),
    ]
}

fn contains(args: &Args<'_>) -> FunctionResult {
    let (outer, text) = (Network::given(args)?, args.text(1)?);
    let inner = Network::parse(text).or_else(|| address(text).map(Network::of_one));
    let inner = inner.ok_or_else(|| {
        FunctionError::at(1, format!("{text:?} is neither an IP address nor a prefix"))
    })?;
    let is_ipv4 = |network: &Network| network.address(network.first).is_ipv4();
    if is_ipv4(&outer) != is_ipv4(&inner) {
        return Err(FunctionError::new("one argument is IPv4 and the other IPv6"));
    }
    let within = |bits: u128| {
        // Either side may be mapped, so only the bits of an IPv4 address count then.
        let compared = if is_ipv4(&outer) { u32::MAX.into() } else { u128::MAX };
        inner.address(bits).is_ipv4() == is_ipv4(&outer)
            && (bits ^ outer.first) & compared & !outer.host_mask() == 0
    };
    Ok((within(inner.first) && within(inner.last())).into())
}

fn host(args: &Args<'_>) -> FunctionResult {
    let (network, number) = (Network::given(args)?, whole(args, 1)?);
    let size = IBig::from(network.host_mask()) + IBig::ONE;
    let (index, fits) = if number < IBig::ZERO {
        (&size + &number, -&number <= size)
    } else {
        (number.clone(), IBig::from(low_bits(&number).cast_signed()) < size)
    };
    let shift = if network.is_mapped() { MAPPED_BITS } else { 0 };
    let bits = network.with(index, shift).filter(|_| fits).ok_or_else(|| {
        FunctionError::at(1, format!("a /{} network has no host {number}", network.length))
    })?;
    Ok(network.address(bits).to_string().into())
}

fn netmask(args: &Args<'_>) -> FunctionResult {
    let network = Network::given(args)?;
    if network.address(network.first).is_ipv6() {
        return Err(FunctionError::at(0, "only an IPv4 network has a netmask"));
    }
    Ok(network.address(!network.host_mask()).to_string().into())
}

fn subnet(args: &Args<'_>) -> FunctionResult {
    let (network, new_bits, number) = (Network::given(args)?, args.integer(1)?, whole(args, 2)?);
    let length = network.longer_by(new_bits, 1)?;
    let fits = !(0..64).contains(&new_bits) || low_bits(&number) >> new_bits == 0;
    let first = network.with(number.clone(), network.width - length).filter(|_| fits);
    let first = first
        .ok_or_else(|| FunctionError::at(2, format!("{number} does not fit in {new_bits} bits")))?;
    Ok(Network { first, length, ..network }.to_string().into())
}

fn subnets(args: &Args<'_>) -> FunctionResult {
    let network = Network::given(args)?;
    // OpenTofu cannot count from the address zero, nor in a mapped network.
    let mut free = Some(network.first).filter(|first| *first != 0 && !network.is_mapped());
    let mut blocks = Vec::new();
    for position in 1..args.values.len() {
        let new_bits = args.integer(position)?;
        if new_bits < 1 {
            return Err(FunctionError::at(position, "it must be 1 or more"));
        }
        let mut block = Network { length: network.longer_by(new_bits, position)?, ..network };
        if new_bits > MAX_NEW_BITS.into() {
            let feature = format!("adding more than {MAX_NEW_BITS} bits");
            return Err(FunctionError::newer(&feature, Release::OpenTofu1_13, args.environment));
        }
        block.first = free
            .and_then(|free| free.checked_next_multiple_of(block.host_mask() + 1))
            .filter(|first| *first <= network.last())
            .ok_or_else(|| {
                FunctionError::at(
                    position,
                    format!("no room is left for a /{} in {network}", block.length),
                )
            })?;
        free = block.last().checked_add(1);
        blocks.push(block.to_string().into());
    }
    Ok(Value::list(Type::String, blocks))
}

fn whole(args: &Args<'_>, position: usize) -> FunctionResult<IBig> {
    args.number(position)?
        .to_integer()
        .ok_or_else(|| FunctionError::at(position, "a whole number is required"))
}

/// OpenTofu checks only this much of a host's or a subnet's number against its range. It lets
/// other numbers spill into the prefix, and so do we, for the plans to agree.
fn low_bits(number: &IBig) -> u64 {
    number.unsigned_abs() & u64::MAX
}

/// Zeros in front of a group are allowed, and never mean octal.
fn address(text: &str) -> Option<IpAddr> {
    let groups = text.split_inclusive(['.', ':']).map(|group| {
        let zeros = group.len() - group.trim_start_matches('0').len();
        let digits = group.trim_end_matches(['.', ':']).len();
        &group[zeros.min(digits.saturating_sub(1))..]
    });
    groups.collect::<String>().parse().ok()
}

#[derive(Clone, Copy)]
struct Network {
    first: u128,
    /// Of the prefix.
    length: u32,
    /// Of an address: 32 or 128.
    width: u32,
}

impl Network {
    fn given(args: &Args<'_>) -> FunctionResult<Self> {
        let text = args.text(0)?;
        Self::parse(text).ok_or_else(|| {
            FunctionError::at(
                0,
                format!("{text:?} is not in CIDR notation, such as \"10.0.0.0/16\""),
            )
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let (start, length) =
            text.split_once('/').filter(|(_, length)| !length.starts_with('+'))?;
        let one = Self::of_one(address(start)?);
        let network =
            Self { length: length.parse().ok().filter(|length| *length <= one.width)?, ..one };
        Some(Self { first: one.first & !network.host_mask(), ..network })
    }

    fn of_one(address: IpAddr) -> Self {
        let (first, width) = match address {
            IpAddr::V4(address) => (address.to_bits().into(), Ipv4Addr::BITS),
            IpAddr::V6(address) => (address.to_bits(), Ipv6Addr::BITS),
        };
        Self { first, length: width, width }
    }

    fn host_mask(&self) -> u128 {
        !u128::MAX.unbounded_shl(self.width - self.length)
    }

    fn last(&self) -> u128 {
        self.first | self.host_mask()
    }

    fn is_mapped(&self) -> bool {
        self.width == Ipv6Addr::BITS && self.address(self.first).is_ipv4()
    }

    /// An address of this network's family. A mapped one becomes IPv4.
    fn address(&self, bits: u128) -> IpAddr {
        match self.width {
            Ipv4Addr::BITS => Ipv4Addr::from_bits(bits as u32).into(),
            _ => Ipv6Addr::from_bits(bits).to_canonical(),
        }
    }

    /// The first address with `number` laid over it, `shift` bits from the end.
    fn with(&self, number: IBig, shift: u32) -> Option<u128> {
        let bits = IBig::from(self.first) | (number << shift as usize);
        u128::try_from(bits.unsigned_abs()).ok().filter(|bits| bits.unbounded_shr(self.width) == 0)
    }

    fn longer_by(&self, new_bits: i64, position: usize) -> FunctionResult<u32> {
        let length = new_bits.saturating_add(self.length.into());
        if length < 0 {
            return Err(FunctionError::limit("aplomb makes no prefix of negative length"));
        }
        u32::try_from(length).ok().filter(|length| *length <= self.width).ok_or_else(|| {
            FunctionError::at(
                position,
                format!("that makes a /{length}, but an address has {} bits", self.width),
            )
        })
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hidden = if self.is_mapped() { MAPPED_BITS } else { 0 };
        write!(f, "{}/{}", self.address(self.first), self.length.saturating_sub(hidden))
    }
}
