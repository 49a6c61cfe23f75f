//! Who is logged in, by the random token in their cookie. Time is an argument.
//!
//! Sessions are only in memory, so a restart ends them.
//!
//! # Limits
//! A session ends after [`IDLE_MAX`] without a request, and after [`AGE_MAX`] in any case. Past
//! [`PER_USER_MAX`] or [`SESSIONS_MAX`], a new one ends the longest idle of the user's or of all.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use uuid::Uuid;

const IDLE_MAX: Duration = Duration::from_secs(3600);
const AGE_MAX: Duration = Duration::from_secs(12 * 3600);
const PER_USER_MAX: usize = 16;
const SESSIONS_MAX: usize = 1024;

pub struct Sessions<Login>(HashMap<Uuid, Session<Login>>);

struct Session<Login> {
    user: String,
    login: Login,
    opened: Instant,
    used: Instant,
}

impl<Login> Session<Login> {
    fn has_expired(&self, now: Instant) -> bool {
        now - self.used > IDLE_MAX || now - self.opened > AGE_MAX
    }
}

impl<Login> Sessions<Login> {
    pub fn new() -> Self {
        Self(HashMap::new())
    }

    pub fn open(&mut self, user: &str, login: Login, now: Instant) -> Uuid {
        self.make_room(PER_USER_MAX, |session| session.user == user);
        self.make_room(SESSIONS_MAX, |_| true);
        let session = Session {
            user: user.to_owned(),
            login,
            opened: now,
            used: now,
        };
        let token = Uuid::new_v4();
        self.0.insert(token, session);
        token
    }

    /// The login of a session that goes on. Those that have expired are forgotten here.
    pub fn resume(&mut self, token: Uuid, now: Instant) -> Option<&Login> {
        self.0.retain(|_, session| !session.has_expired(now));
        let session = self.0.get_mut(&token)?;
        session.used = now;
        Some(&session.login)
    }

    pub fn close(&mut self, token: Uuid) {
        self.0.remove(&token);
    }

    fn make_room(&mut self, limit: usize, counts: impl Fn(&Session<Login>) -> bool) {
        let counted = Vec::from_iter(self.0.iter().filter(|(_, session)| counts(session)));
        let idlest = counted.iter().min_by_key(|(_, session)| session.used);
        if let Some(&(&token, _)) = idlest.filter(|_| counted.len() >= limit) {
            self.close(token);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_session_ends_when_it_is_idle_old_or_closed() {
        let (mut sessions, start) = (Sessions::new(), Instant::now());
        let [idle, busy, closed] = [(); 3].map(|()| sessions.open("alice", (), start));
        sessions.close(closed);
        assert!(sessions.resume(closed, start).is_none());
        assert!(sessions.resume(busy, start + IDLE_MAX).is_some());
        assert!(sessions.resume(idle, start + IDLE_MAX + SECOND).is_none());
        for hours in 2..=12 {
            assert!(sessions.resume(busy, start + IDLE_MAX * hours).is_some());
        }
        assert!(sessions.resume(busy, start + AGE_MAX + SECOND).is_none());
    }

    #[test]
    fn a_user_who_logs_in_over_and_over_ends_only_their_own_sessions() {
        let (mut sessions, start) = (Sessions::new(), Instant::now());
        let others = sessions.open("bob", (), start);
        for _ in 0..2 * SESSIONS_MAX {
            sessions.open("alice", (), start + SECOND);
        }
        assert_eq!(sessions.0.len(), PER_USER_MAX + 1);
        assert!(sessions.resume(others, start + SECOND).is_some());
    }

    #[test]
    fn the_sessions_of_all_users_are_bounded() {
        let (mut sessions, now) = (Sessions::new(), Instant::now());
        for user in 0..SESSIONS_MAX + 5 {
            sessions.open(&user.to_string(), (), now);
        }
        assert_eq!(sessions.0.len(), SESSIONS_MAX);
    }
}
