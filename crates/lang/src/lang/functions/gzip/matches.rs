//! Finds repeats, and cuts the data into blocks. Every constant here shapes the output.

const WINDOW: usize = 1 << 15;
const MIN_LENGTH: usize = 4;
const MAX_LENGTH: usize = 258;
/// A repeat of the least length pays only this near.
const NEAR: usize = 4096;
/// A repeat this long is taken without a look at the next position.
const EAGER_LENGTH: usize = 16;
/// A repeat this long ends the search.
const AMPLE_LENGTH: usize = 128;
const MAX_CANDIDATES: usize = 128;
const TOKENS_PER_BLOCK: usize = 1 << 14;
const HASH_BITS: u32 = 17;

#[derive(Clone, Copy)]
pub enum Token {
    Literal(u8),
    Repeat(Repeat),
}

#[derive(Clone, Copy)]
pub struct Repeat {
    pub length: usize,
    pub distance: usize,
}

pub struct Block<'a> {
    pub tokens: Vec<Token>,
    /// What the tokens stand for, if the block may be written uncompressed.
    pub raw: Option<&'a [u8]>,
}

pub fn blocks(data: &[u8]) -> Vec<Block<'_>> {
    let mut index = Index::new(data);
    let (mut blocks, mut tokens) = (Vec::new(), Vec::new());
    let (mut start, mut at) = (0, 0);
    let mut here = None;
    while let Some(&byte) = data.get(at) {
        // A repeat gives way to a longer one that starts a byte later.
        let worth_a_look = here.is_none_or(|repeat: Repeat| repeat.length < EAGER_LENGTH);
        index.advance(at + 1);
        let next = if worth_a_look { index.longest(at + 1) } else { None };
        match here.filter(|repeat| next.is_none_or(|next| next.length <= repeat.length)) {
            Some(repeat) => {
                tokens.push(Token::Repeat(repeat));
                at += repeat.length;
                here = None;
            }
            None => {
                tokens.push(Token::Literal(byte));
                at += 1;
                here = next;
            }
        }
        let ends_in_repeat = matches!(tokens.last(), Some(Token::Repeat(_)));
        if tokens.len() == TOKENS_PER_BLOCK || at == data.len() {
            let raw = data.get(start..at).filter(|_| start >= index.floor);
            blocks.push(Block { tokens: std::mem::take(&mut tokens), raw });
            start = at;
        }
        if ends_in_repeat {
            index.advance(at);
            here = index.longest(at);
        }
    }
    blocks
}

/// Earlier positions, chained by the hash of their first bytes.
struct Index<'a> {
    data: &'a [u8],
    latest: Vec<Option<usize>>,
    /// For each position so far, the one before it with the same hash.
    earlier: Vec<Option<usize>>,
    /// Go holds two windows of data, and forgets the older as the newer runs out.
    floor: usize,
}

impl<'a> Index<'a> {
    fn new(data: &'a [u8]) -> Self {
        Self { data, latest: vec![None; 1 << HASH_BITS], earlier: Vec::new(), floor: 0 }
    }

    /// Takes in every position up to and including `at`.
    fn advance(&mut self, at: usize) {
        let held = self.floor + 2 * WINDOW;
        if held < self.data.len() && at + MIN_LENGTH + MAX_LENGTH > held {
            self.floor += WINDOW;
        }
        for position in self.earlier.len()..=at {
            let Some(bytes) = self.data.get(position..).and_then(<[u8]>::first_chunk) else {
                break;
            };
            let hash = u32::from_be_bytes(*bytes).wrapping_mul(0x1e35_a7bd) >> (32 - HASH_BITS);
            self.earlier.push(self.latest[hash as usize].replace(position));
        }
    }

    /// Of repeats that are equally long, the nearest.
    fn longest(&self, at: usize) -> Option<Repeat> {
        let ahead = self.data.get(at..self.data.len().min(at + MAX_LENGTH))?;
        let earlier = |position: &usize| self.earlier.get(*position).copied().flatten();
        let candidates = std::iter::successors(earlier(&at), earlier)
            .take_while(|position| *position >= self.floor && at - position <= WINDOW);
        let mut best: Option<Repeat> = None;
        for position in candidates.take(MAX_CANDIDATES) {
            let length =
                self.data[position..].iter().zip(ahead).take_while(|(a, b)| a == b).count();
            let distance = at - position;
            let pays = length > MIN_LENGTH || (length == MIN_LENGTH && distance <= NEAR);
            if pays && best.is_none_or(|best| length > best.length) {
                best = Some(Repeat { length, distance });
                if length >= AMPLE_LENGTH.min(ahead.len()) {
                    break;
                }
            }
        }
        best
    }
}
