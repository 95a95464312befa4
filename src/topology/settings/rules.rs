//! How settings are looked up, decided and applied.

use std::net::IpAddr;
use std::sync::Arc;

use super::{Key, Limit, Permission, Setting, TopicPermission, User, VhostDef};
use crate::base::Name;
use crate::topology::{Change, Topology, Vhost};
use crate::wire::{Code, Error};

impl Topology {
    /// Every setting, in the order of their keys.
    pub fn settings(&self) -> impl Iterator<Item = (&Key, &Setting)> {
        self.settings.iter()
    }

    pub fn setting(&self, key: &Key) -> Option<&Setting> {
        self.settings.get(key)
    }

    pub fn user(&self, name: &Name) -> Option<&Arc<User>> {
        let Setting::User(user) = self.setting(&Key::User(name.clone()))? else { return None };
        Some(user)
    }

    /// The user, if they may log in from this address. Everybody knows guest's password.
    pub fn user_from(&self, name: &Name, peer: IpAddr) -> Option<&Arc<User>> {
        self.user(name).filter(|_| **name != *b"guest" || peer.to_canonical().is_loopback())
    }

    pub fn permission(&self, vhost: &Name, user: &Name) -> Option<&Arc<Permission>> {
        let key = Key::Permission { vhost: vhost.clone(), user: user.clone() };
        let Setting::Permission(permission) = self.setting(&key)? else { return None };
        Some(permission)
    }

    pub fn topic_permissions(&self, vhost: &Name, user: &Name) -> Vec<Arc<TopicPermission>> {
        let first = Key::TopicPermission { vhost: vhost.clone(), user: user.clone(), exchange: Name::default() };
        let own = self.settings.range(first..).map_while(|(_, setting)| match setting {
            Setting::TopicPermission(it) if it.vhost == *vhost && it.user == *user => Some(it.clone()),
            _ => None,
        });
        own.collect()
    }

    pub fn limit(&self, limit: Limit, on: &Name) -> Option<u64> {
        let Setting::Limit(.., value) = self.setting(&Key::Limit(limit, on.clone()))? else { return None };
        Some(*value)
    }

    pub(in crate::topology) fn decide_set(&self, setting: &Setting) -> Result<Option<Change>, Error> {
        let key = setting.key();
        let owners = [key.vhost().cloned().map(Key::Vhost), key.user().cloned().map(Key::User)];
        if let Some(missing) = owners.iter().flatten().find(|owner| **owner != key && self.setting(owner).is_none()) {
            return Err(Code::NotFound.because(format_args!("no {missing}")));
        }
        // What is open stays counted when a user or a virtual host is changed.
        let setting = match (setting, self.setting(&key)) {
            (new, Some(old)) if new == old => return Ok(None),
            (Setting::User(new), Some(Setting::User(old))) => {
                Setting::User(Arc::new(User { usage: old.usage.clone(), ..User::clone(new) }))
            }
            (Setting::Vhost(new), Some(Setting::Vhost(old))) => {
                Setting::Vhost(Arc::new(VhostDef { usage: old.usage.clone(), ..VhostDef::clone(new) }))
            }
            (Setting::Policy(policy), _) => {
                policy.check(self.vhost(&policy.vhost)?).map_err(|reason| Code::PreconditionFailed.because(reason))?;
                setting.clone()
            }
            _ => setting.clone(),
        };
        Ok(Some(Change::Set(setting)))
    }

    /// Clearing a user or a virtual host first removes all that belongs to it.
    pub(in crate::topology) fn decide_clear(&self, key: &Key) -> Result<Vec<Change>, Error> {
        let clear_all = |belongs: &dyn Fn(&Key) -> bool| {
            self.settings.keys().rev().filter(|key| belongs(key)).cloned().map(Change::Clear).collect::<Vec<_>>()
        };
        match self.setting(key).ok_or_else(|| Code::NotFound.because(format_args!("no {key}")))? {
            Setting::User(user) => Ok(clear_all(&|key| key.user() == Some(&user.name))),
            Setting::Vhost(def) if def.protected_from_deletion => {
                Err(Code::PreconditionFailed.because(format_args!("{key} is protected from deletion")))
            }
            Setting::Vhost(def) => {
                let (vhost, name) = (self.vhost(&def.name)?, &def.name);
                let queues =
                    vhost.queues().map(|it| Change::RemoveQueue { vhost: name.clone(), name: it.name.clone() });
                // They go first, which spares taking their bindings out of their indexes one by one.
                let exchanges =
                    vhost.exchanges().map(|it| Change::RemoveExchange { vhost: name.clone(), name: it.name.clone() });
                Ok(exchanges.chain(queues).chain(clear_all(&|key| key.vhost() == Some(name))).collect())
            }
            _ => Ok(vec![Change::Clear(key.clone())]),
        }
    }

    pub(in crate::topology) fn apply_setting(&mut self, key: Key, setting: Option<&Setting>) {
        let hasher = self.vhosts.hasher().clone();
        match (&key, setting) {
            (_, Some(Setting::Vhost(def))) => {
                self.vhosts.entry(def.name.clone()).or_insert_with(|| Vhost::new(def, hasher)).def = def.clone();
            }
            (Key::Vhost(name), _) => drop(self.vhosts.remove(name)),
            (Key::Policy { vhost, kind, name }, _) => {
                if let Some(vhost) = self.vhosts.get_mut(vhost) {
                    let policy = if let Some(Setting::Policy(policy)) = setting { Some(policy) } else { None };
                    vhost.replace_policy(*kind, name, policy);
                }
            }
            _ => {}
        }
        match setting {
            Some(setting) => self.settings.insert(key, setting.clone()),
            None => self.settings.remove(&key),
        };
    }
}
