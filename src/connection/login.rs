//! Who a client is: by password, by certificate, or because the host vouches for it.

use super::{Connection, Phase};
use crate::base::limits::{CHANNELS_MAX, FRAME_BYTES_MAX, HEARTBEAT_SECONDS};
use crate::base::{Name, Time};
use crate::mail::{Desk, Notice};
use crate::stats::{Churn, Endpoints, TlsSession};
use crate::topology::{Access, Identity};
use crate::wire::{Code, Error, Method, Table, TableBuf, Value};

/// What a connection keeps of its handshake.
pub struct Login {
    pub endpoints: Endpoints,
    /// Until the handshake has gone on from `Starting`, only whom the host vouches for.
    pub identity: Option<Identity>,
    /// The host's own connections are neither shown nor counted.
    pub is_own: bool,
    pub mechanism: &'static str,
    pub properties: TableBuf,
    pub connected_at: Time,
}

impl Login {
    pub fn new(endpoints: Endpoints, vouched: Option<Identity>, now: Time) -> Self {
        let (is_own, properties) = (vouched.is_some(), TableBuf::default());
        Self { endpoints, identity: vouched, is_own, mechanism: "", properties, connected_at: now }
    }

    fn certified_name(&self) -> Option<&Name> {
        self.endpoints.tls.as_ref()?.login.as_ref()
    }

    pub fn mechanisms(&self) -> &'static [u8] {
        if self.certified_name().is_some() { b"PLAIN AMQPLAIN EXTERNAL" } else { b"PLAIN AMQPLAIN" }
    }

    pub fn can(&self, capability: &str) -> bool {
        let Some(Value::Table(capabilities)) = self.properties.as_table().get("capabilities") else { return false };
        capabilities.get(capability) == Some(Value::Bool(true))
    }
}

/// The user and the password in a SASL response.
fn credentials<'a>(mechanism: &str, response: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    match mechanism {
        "PLAIN" => {
            let mut fields = response.splitn(3, |byte| *byte == 0).skip(1);
            fields.next().zip(fields.next())
        }
        "AMQPLAIN" => {
            let table = Table::parse(response).ok()?;
            table.get("LOGIN")?.text().zip(table.get("PASSWORD")?.text())
        }
        _ => None,
    }
}

impl Connection {
    pub fn secure(&mut self, session: TlsSession) {
        self.login.endpoints.tls = Some(session.into());
    }

    pub(super) fn log_in(&mut self, properties: Table<'_>, mechanism: &[u8], response: &[u8], desk: &mut Desk) {
        let login = &mut *self.login;
        login.properties.copy_from(properties);
        let known = ["PLAIN", "AMQPLAIN", "EXTERNAL"].into_iter().find(|known| known.as_bytes() == mechanism);
        (login.mechanism, self.phase) = (known.unwrap_or("unknown"), Phase::Checking);
        self.link.notifies_cancel = login.can("consumer_cancel_notify");
        if login.is_own {
            return self.conclude_login(true, desk);
        }
        let (name, password) = match credentials(login.mechanism, response) {
            Some((name, password)) => (Some(name.into()), Some(password)),
            None => (login.certified_name().filter(|_| login.mechanism == "EXTERNAL").cloned(), None),
        };
        let Some(user) = name.and_then(|name| desk.topology.user_from(&name, login.endpoints.peer.ip())).cloned()
        else {
            return self.conclude_login(false, desk);
        };
        login.identity = Some(Identity::User(user.clone()));
        match password.map_or(Some(true), |attempt| user.password.check_quickly(attempt)) {
            Some(is_right) => self.conclude_login(is_right, desk),
            None => {
                let attempt = password.unwrap_or_default().to_vec();
                desk.notices.push(Notice::CheckPassword { connection: self.link.id, user, attempt });
            }
        }
    }

    pub fn password_checked(&mut self, is_right: bool, desk: &mut Desk) {
        if self.phase == Phase::Checking {
            self.conclude_login(is_right, desk);
            self.resume(desk);
        }
    }

    fn conclude_login(&mut self, is_right: bool, desk: &mut Desk) {
        if is_right {
            let (channel_max, frame_max, heartbeat) = (CHANNELS_MAX, FRAME_BYTES_MAX, HEARTBEAT_SECONDS);
            self.phase = Phase::Tuning;
            return self.link.output.method(0, &Method::ConnectionTune { channel_max, frame_max, heartbeat });
        }
        if self.login.can("authentication_failure_close") {
            let refusal = Code::AccessRefused.because(format_args!(
                "Login was refused using authentication mechanism {}. For details see the broker logfile.",
                self.login.mechanism
            ));
            self.link.output.method(0, &refusal.close_method(0));
        }
        match self.login.identity.as_ref().map(Identity::name) {
            Some(name) => self.hang_up(format_args!("the password for user {name:?} is wrong"), desk),
            None => self.hang_up("its user is unknown, or is guest and not on loopback", desk),
        }
    }

    pub(super) fn open(&mut self, vhost: &[u8], desk: &mut Desk) -> Result<(), Error> {
        let identity = self.login.identity.as_ref().ok_or_else(|| Code::NotAllowed.because("not logged in"))?;
        let mut access = Access::open(&desk.topology, identity, vhost)?;
        if !self.login.is_own {
            access.count_connection(&desk.topology)?;
            desk.count_churn(Churn::ConnectionOpened);
            self.link.is_counted = true;
        }
        tracing::debug!("{} is open for user {:?} in vhost {:?}", self.peer(), access.user(), access.vhost());
        (self.link.access, self.phase, self.deadline) = (access, Phase::Open, Time::NEVER);
        self.update_trace();
        self.link.output.method(0, &Method::ConnectionOpenOk);
        Ok(())
    }

    /// Users, virtual hosts or permissions have changed.
    pub fn refresh_access(&mut self, desk: &mut Desk) {
        if self.phase != Phase::Open {
            return;
        }
        match self.link.access.refresh(&desk.topology) {
            Ok(()) => {
                self.update_trace();
                let check = |it: &super::Channel| Some((it.id.number, it.check_consumers(&self.link.access).err()?));
                let refused: Vec<_> = self.channels.iter().filter_map(check).collect();
                refused.into_iter().for_each(|(number, error)| self.fail(number, error, desk));
            }
            Err(error) => self.close(&error, desk),
        }
    }
}
