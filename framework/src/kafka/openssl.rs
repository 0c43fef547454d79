//! Keeps OpenSSL usable until the process is gone.

/// Must come before the first client is opened, since only OpenSSL's first start takes this option.
///
/// Before version 4, OpenSSL frees its state when the process exits. Clients close in the background, so their threads
/// may still be running then, and they use OpenSSL for random numbers even without TLS. A clean stop would crash.
pub(super) fn keep_through_exit() {
    openssl_sys::init();
}

#[cfg(test)]
mod tests {
    #![allow(unsafe_code)]

    use std::process::{self, Command};

    use pawl_broker::Broker;

    use crate::{Connection, Producer};

    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> i32;
    }

    extern "C" fn use_openssl() {
        let mut byte = 0;
        // SAFETY: there is room for the one byte.
        if unsafe { openssl_sys::RAND_bytes(&mut byte, 1) } != 1 {
            process::abort();
        }
    }

    /// It can fail only with OpenSSL 3 or older, as under `OPENSSL_NO_VENDOR=1`.
    #[test]
    fn openssl_still_works_while_the_process_exits() {
        const IS_CHILD: &str = "IS_EXITING_CHILD";
        if std::env::var_os(IS_CHILD).is_some() {
            // Handlers run in reverse order, so this comes after any of OpenSSL's own.
            assert_eq!(atexit(use_openssl), 0);
            let broker = Broker::start(pawl_broker::Config::default()).unwrap();
            Producer::new(&Connection::new(broker.bootstrap())).unwrap();
            process::exit(42);
        }
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child.arg("openssl_still_works").env(IS_CHILD, "1").output().unwrap();
        assert_eq!(output.status.code(), Some(42), "{output:?}");
    }
}
