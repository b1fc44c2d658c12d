//! Writes each block in the smallest of the three forms of RFC 1951.

use super::huffman::Code;
use super::matches::{Block, Repeat, Token};

const END_OF_BLOCK: usize = 256;
/// The order in which a header lists the lengths of its own code.
const HEADER_ORDER: [usize; 19] =
    [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];

#[derive(Default)]
pub struct Writer {
    pub bytes: Vec<u8>,
    /// In the last byte.
    free_bits: usize,
}

/// A symbol and the plain bits that follow it.
#[derive(Clone, Copy)]
struct Symbol {
    number: usize,
    extra: usize,
    extra_bits: usize,
}

/// The lengths of a block's own two codes, in a code of their own.
struct Header {
    literals: usize,
    distances: usize,
    runs: Vec<Symbol>,
    code: Code,
    listed: usize,
}

impl Writer {
    pub fn block(&mut self, block: &Block<'_>) {
        let mut symbols = Vec::from_iter(block.tokens.iter().map(|token| match *token {
            Token::Literal(byte) => (Symbol::plain(byte.into()), None),
            Token::Repeat(repeat) => (Symbol::length(repeat), Some(Symbol::distance(repeat))),
        }));
        symbols.push((Symbol::plain(END_OF_BLOCK), None));
        let (literals, literal_extra) = tally(symbols.iter().map(|pair| pair.0), 286);
        let (mut distances, distance_extra) = tally(symbols.iter().filter_map(|pair| pair.1), 30);
        // A header cannot describe an empty code.
        if distances.iter().all(|count| *count == 0) {
            distances[0] = 1;
        }
        let cost = |[first, second]: &[Code; 2]| {
            3 + first.cost(&literals) + second.cost(&distances) + literal_extra + distance_extra
        };
        let (fixed, own) = (fixed_codes(), [&literals, &distances].map(|of| Code::fitting(of, 15)));
        let header = Header::new(&own);
        let (fixed_cost, own_cost) = (cost(&fixed), header.cost() + cost(&own));
        if let Some(raw) = block.raw
            && raw.len() <= u16::MAX.into()
            && (raw.len() + 5) * 8 < fixed_cost.min(own_cost)
        {
            return self.stored(raw, false);
        }
        let [first, second] = if own_cost < fixed_cost {
            self.bits(0b100, 3);
            self.header(&header);
            own
        } else {
            self.bits(0b010, 3);
            fixed
        };
        for (literal, distance) in symbols {
            self.symbol(&first, literal);
            distance.into_iter().for_each(|distance| self.symbol(&second, distance));
        }
    }

    pub fn stored(&mut self, raw: &[u8], last: bool) {
        self.bits(last.into(), 3);
        self.free_bits = 0;
        self.bits(raw.len(), 16);
        self.bits(!raw.len(), 16);
        self.bytes.extend(raw);
    }

    fn header(&mut self, header: &Header) {
        self.bits(header.literals - 257, 5);
        self.bits(header.distances - 1, 5);
        self.bits(header.listed - 4, 4);
        for symbol in &HEADER_ORDER[..header.listed] {
            self.bits(header.code.lengths[*symbol].into(), 3);
        }
        header.runs.iter().for_each(|run| self.symbol(&header.code, *run));
    }

    fn symbol(&mut self, code: &Code, symbol: Symbol) {
        self.bits(code.words[symbol.number].into(), code.lengths[symbol.number].into());
        self.bits(symbol.extra, symbol.extra_bits);
    }

    fn bits(&mut self, value: usize, count: usize) {
        for bit in (0..count).map(|place| (value >> place & 1) as u8) {
            match self.bytes.last_mut().filter(|_| self.free_bits > 0) {
                Some(last) => *last |= bit << (8 - self.free_bits),
                None => self.bytes.push(bit),
            }
            self.free_bits = (self.free_bits + 7) % 8;
        }
    }
}

impl Symbol {
    fn plain(number: usize) -> Self {
        Self { number, extra: 0, extra_bits: 0 }
    }

    fn length(repeat: Repeat) -> Self {
        match repeat.length {
            258 => Self::plain(285),
            length => Self::scaled(257, length - 3, 2),
        }
    }

    fn distance(repeat: Repeat) -> Self {
        Self::scaled(0, repeat.distance - 1, 1)
    }

    /// The symbol holds the size of `value` and `precision` bits after its highest.
    fn scaled(first: usize, value: usize, precision: usize) -> Self {
        let extra_bits = (value.max(1).ilog2() as usize).saturating_sub(precision);
        let number = first + (extra_bits << precision) + (value >> extra_bits);
        Self { number, extra: value % (1 << extra_bits), extra_bits }
    }
}

impl Header {
    fn new(codes: &[Code; 2]) -> Self {
        let [literals, distances] = codes.each_ref().map(|code| {
            let used = code.lengths.iter().rposition(|length| *length > 0);
            &code.lengths[..used.map_or(0, |last| last + 1)]
        });
        let mut runs = Vec::new();
        for run in [literals, distances].concat().chunk_by(u8::eq) {
            let (length, mut left) = (usize::from(run[0]), run.len());
            while left > 0 {
                let (number, least, most, extra_bits) = match (length, left) {
                    (0, 11..) => (18, 11, 138, 7),
                    (0, 3..) => (17, 3, 10, 3),
                    (_, 3..) if left < run.len() => (16, 3, 6, 2),
                    _ => (length, 1, 1, 0),
                };
                runs.push(Symbol { number, extra: left.min(most) - least, extra_bits });
                left -= left.min(most);
            }
        }
        let code = Code::fitting(&tally(runs.iter().copied(), HEADER_ORDER.len()).0, 7);
        let last = HEADER_ORDER.iter().rposition(|symbol| code.lengths[*symbol] > 0);
        let listed = last.map_or(0, |last| last + 1).max(4);
        Self { literals: literals.len(), distances: distances.len(), runs, code, listed }
    }

    fn cost(&self) -> usize {
        let (counts, extra) = tally(self.runs.iter().copied(), HEADER_ORDER.len());
        14 + 3 * self.listed + self.code.cost(&counts) + extra
    }
}

/// How often each symbol of an alphabet occurs, and all their extra bits.
fn tally(symbols: impl Iterator<Item = Symbol>, alphabet: usize) -> (Vec<usize>, usize) {
    let (mut counts, mut extra) = (vec![0; alphabet], 0);
    for symbol in symbols {
        counts[symbol.number] += 1;
        extra += symbol.extra_bits;
    }
    (counts, extra)
}

fn fixed_codes() -> [Code; 2] {
    let literals = (0..288).map(|symbol| match symbol {
        144..256 => 9,
        256..280 => 7,
        _ => 8,
    });
    [literals.collect(), vec![5; 30]].map(Code::with_lengths)
}
