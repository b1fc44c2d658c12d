//! The model's remote objects, and the ways in which their API can lie.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;

use crate::module::addr::InstanceAddr;

/// By name. A change in a value's tens forces a replacement.
pub type Objects = BTreeMap<char, u8>;

/// In a configuration, it stands for the answer of a data source.
pub const ANSWER: u8 = u8::MAX;

/// `r` is of a type that holds no data, and `f` depends on `a`.
pub fn address(name: char) -> &'static InstanceAddr {
    static ALL: LazyLock<BTreeMap<char, InstanceAddr>> = LazyLock::new(|| {
        let things = ('a'..='f').map(|name| (name, format!("thing.{name}")));
        let all = things.chain([('r', "thing_rule.r".into()), ('s', "data.thing.s".into())]);
        all.map(|(name, text)| (name, text.parse().unwrap())).collect()
    });
    &ALL[&name]
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Account {
    #[default]
    Home,
    Empty,
    /// It has objects of the same ids, with other values.
    Twin,
}

#[derive(Clone, Copy)]
pub struct Remote {
    pub name: char,
    pub value: u8,
    /// Until then it reads as gone.
    pub visible_at: Timestamp,
}

#[derive(Default)]
pub struct Cloud {
    /// By account and id.
    pub objects: BTreeMap<(Account, usize), Remote>,
    /// The one that the credentials lead to.
    pub account: Account,
    pub answer: u8,
    /// The ids that get a false 404.
    pub hidden: BTreeSet<usize>,
    /// How long a new object reads as gone.
    pub lag: Duration,
    /// Those that take no update, though their provider says so.
    pub stubborn: BTreeSet<char>,
    /// The ids that their provider wants to replace.
    pub expired: BTreeSet<usize>,
    last_id: usize,
}

impl Cloud {
    pub fn read(&self, id: usize, now: Timestamp) -> Option<u8> {
        let object = self.objects.get(&(self.account, id))?;
        (!self.hidden.contains(&id) && object.visible_at <= now).then_some(object.value)
    }

    pub fn create(&mut self, name: char, value: u8, now: Timestamp) -> usize {
        self.last_id += 1;
        let object = Remote { name, value, visible_at: now + self.lag };
        self.objects.insert((self.account, self.last_id), object);
        self.last_id
    }

    pub fn switch_to(&mut self, account: Account) {
        if account == Account::Twin && self.account == Account::Home {
            let home = self.objects.iter().filter(|((own, _), _)| *own == Account::Home);
            let twin = |(&(_, id), it): (_, &Remote)| {
                ((account, id), Remote { value: it.value / 10 * 10 + 7, ..*it })
            };
            self.objects.extend(Vec::from_iter(home.map(twin)));
        }
        self.account = account;
    }

    /// The ids of those of a name in the present account, whether or not they can be read.
    pub fn named(&self, name: char) -> Vec<usize> {
        let own = self
            .objects
            .iter()
            .filter(|((account, _), it)| *account == self.account && it.name == name);
        own.map(|((_, id), _)| *id).collect()
    }
}
