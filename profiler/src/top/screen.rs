//! Connects an [`App`] to the terminal, on three threads of its own, so that no terminal can hold up a capture.
//!
//! One thread reads keys, one draws, and one handles signals and gives the terminal back. They share the app
//! under a lock that nobody holds while reading or writing. Requests to draw are merged, so a stalled terminal
//! only skips frames.

use std::{
    fs::File,
    io,
    os::fd::AsFd,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::{
        Arc, Condvar, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use ratatui::{
    buffer::Buffer,
    crossterm::event::{self, Event},
};
use signal_hook::consts::{
    SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH,
    SIGXCPU,
};

use super::{
    app::App,
    draw::{self, Theme},
    keys::Request,
    terminal::{Terminal, lock},
};
use crate::{machine::priority, model::Profile};

/// How often to see whether the terminal has hung up, and whether the profiler is back in the foreground.
const CHECK_PERIOD: Duration = Duration::from_millis(500);
/// The time between two steps of a replay.
const PLAY_PERIOD: Duration = Duration::from_secs(1);

/// Saves a profile as a new recording, and returns the path that it used.
pub type Save = fn(&Path, &Profile) -> Result<PathBuf>;

/// The signals that concern the view. Those that arrive before it opens are handled when it does.
pub struct Signals(signal_hook::iterator::Signals);

impl Signals {
    pub fn catch() -> Result<Self> {
        // Each of these would otherwise end the process with the terminal still taken.
        let ending = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU];
        let wanted = ending.into_iter().chain([SIGTSTP, SIGCONT, SIGWINCH]);
        signal_hook::iterator::Signals::new(wanted).map(Self).context("cannot handle signals")
    }
}

/// An open view. Dropping it restores the terminal, also during a panic.
pub struct Screen(Arc<Shared>);

struct Shared {
    app: Mutex<App>,
    terminal: Terminal,
    redraw: SyncSender<()>,
    /// Whether the next frame must be written in full.
    is_overwritten: AtomicBool,
    state: Mutex<State>,
    closed: Condvar,
}

#[derive(Default)]
struct State {
    is_closed: bool,
    /// Whether the terminal would not accept the codes that restore it.
    is_unreachable: bool,
    failure: Option<anyhow::Error>,
}

impl Screen {
    /// Opens the view on the terminal that is standard output.
    pub fn open(app: App, signals: Signals, save: Save) -> Result<Self> {
        let theme = Theme::from_environment(|name| std::env::var(name).ok());
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let (screen, redraws) = Self::new(app, Terminal::new(file, theme.is_dumb)?);
        screen.0.resume()?;
        screen.spawn("signals", move |shared| shared.handle_signals(signals))?;
        screen.spawn("keys", move |shared| shared.read_keys(save))?;
        screen.spawn("screen", move |shared| shared.draw(theme, &redraws))?;
        Ok(screen)
    }

    fn new(app: App, terminal: Terminal) -> (Self, Receiver<()>) {
        let (redraw, redraws) = mpsc::sync_channel(1);
        let (app, is_overwritten, state, closed) =
            (Mutex::new(app), <_>::default(), <_>::default(), <_>::default());
        (Self(Arc::new(Shared { app, terminal, redraw, is_overwritten, state, closed })), redraws)
    }

    /// Starts a thread. However it ends, the view closes.
    fn spawn(
        &self,
        name: &str,
        work: impl FnOnce(&Shared) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let shared = self.0.clone();
        let run = move || {
            priority::lower();
            let result = catch_unwind(AssertUnwindSafe(|| work(&shared)));
            let failure = result.unwrap_or_else(|_| Err(anyhow!("the view crashed"))).err();
            shared.close(failure.filter(|_| !shared.terminal.has_hung_up()));
        };
        thread::Builder::new().name(name.to_owned()).spawn(run).context("cannot start the view")?;
        Ok(())
    }

    /// Changes the app, and has it drawn again.
    pub fn update(&self, change: impl FnOnce(&mut App)) {
        self.0.update(change);
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.0.state).is_closed
    }

    /// Waits until a key, a signal or a failure closes the view.
    pub fn wait(&self) {
        let closed = self.0.closed.wait_while(lock(&self.0.state), |state| !state.is_closed);
        drop(closed.unwrap_or_else(PoisonError::into_inner));
    }

    /// Closes the view. Returns whether the terminal still takes output, and the view's failure if it had one.
    pub fn close(self) -> (bool, Result<()>) {
        self.0.close(None);
        let mut state = lock(&self.0.state);
        (!state.is_unreachable, state.failure.take().map_or(Ok(()), Err))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.0.close(None);
    }
}

impl Shared {
    fn update<T>(&self, change: impl FnOnce(&mut App) -> T) -> T {
        let result = change(&mut lock(&self.app));
        let _ = self.redraw.try_send(());
        result
    }

    fn repaint(&self) {
        self.is_overwritten.store(true, SeqCst);
        let _ = self.redraw.try_send(());
    }

    fn close(&self, failure: Option<anyhow::Error>) {
        let mut state = lock(&self.state);
        if !state.is_closed {
            *state = State { is_closed: true, is_unreachable: !self.terminal.give_back(), failure };
            self.closed.notify_all();
        }
    }

    /// Takes the terminal, unless the view is closed or in the background. Sampling goes on in the background.
    fn resume(&self) -> Result<()> {
        let state = lock(&self.state);
        if !state.is_closed && !self.terminal.is_in_background() {
            self.terminal.take().context("cannot set up the terminal")?;
            self.repaint();
        }
        Ok(())
    }

    /// Gives the terminal back, and stops the process until it is continued.
    fn suspend(&self) -> Result<()> {
        let _state = lock(&self.state);
        self.terminal.give_back();
        // Unlike SIGSTOP, SIGTSTP's default action does nothing if no shell is there to continue the process.
        let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
        // SAFETY: the only handler that is installed here is the one that was in place before.
        unsafe {
            let handler = sigaction(Signal::SIGTSTP, &default)?;
            raise(Signal::SIGTSTP)?;
            sigaction(Signal::SIGTSTP, &handler)?;
        }
        Ok(())
    }

    fn handle_signals(&self, Signals(mut signals): Signals) -> Result<()> {
        for signal in signals.forever() {
            match signal {
                SIGWINCH => self.repaint(),
                SIGTSTP => self.suspend().and_then(|()| self.resume())?,
                SIGCONT => self.resume()?,
                _ => break,
            }
        }
        Ok(())
    }

    fn read_keys(&self, save: Save) -> Result<()> {
        let cannot_read = "cannot read keys from the terminal";
        loop {
            if !self.terminal.is_taken() {
                thread::sleep(CHECK_PERIOD / 5);
            } else if event::poll(CHECK_PERIOD).context(cannot_read)?
                && let Event::Key(key) = event::read().context(cannot_read)?
            {
                match self.update(|app| app.press(key)) {
                    None => {}
                    Some(Request::Quit) => return Ok(()),
                    Some(Request::Repaint) => self.repaint(),
                    Some(Request::Save(path, profile)) => {
                        let saved = save(&path, &profile);
                        self.update(|app| app.report_save(saved));
                    }
                }
            }
        }
    }

    fn draw(&self, theme: Theme, redraws: &Receiver<()>) -> Result<()> {
        let mut played = Instant::now();
        // This thread notices a hang-up, because crossterm's reader of keys never returns after one.
        while !self.terminal.has_hung_up() {
            let is_requested = redraws.recv_timeout(CHECK_PERIOD).is_ok();
            if !lock(&self.app).is_playing() {
                played = Instant::now();
            } else if played.elapsed() >= PLAY_PERIOD {
                played = Instant::now();
                self.update(App::play);
            }
            if !self.terminal.is_taken() {
                // A shell sends no signal when it brings a running job to the foreground.
                self.resume()?;
            } else if is_requested {
                let is_overwritten = self.is_overwritten.swap(false, SeqCst);
                let mut frame = Buffer::empty(self.terminal.area());
                draw::screen(&mut lock(&self.app), theme, &mut frame);
                self.terminal
                    .show(frame, is_overwritten)
                    .context("cannot write to the terminal")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use nix::{pty::openpty, sys::termios::tcgetattr};
    use ratatui::layout::Rect;

    use super::*;
    use crate::top::tests::live;

    /// Opens a view on a pseudo-terminal, lets `end` end it, and checks that the terminal is as it was.
    fn assert_restored(end: impl FnOnce(Screen)) {
        let pty = openpty(None, None).unwrap();
        let before = tcgetattr(&pty.slave).unwrap();
        let terminal = Terminal::new(pty.slave.try_clone().unwrap().into(), false).unwrap();
        let (screen, _) = Screen::new(live(0), terminal);
        // The view's other threads keep the terminal from being dropped.
        let other_thread = screen.0.clone();
        screen.0.resume().unwrap();
        screen.0.terminal.show(Buffer::empty(Rect::new(0, 0, 9, 9)), false).unwrap();
        assert_ne!(tcgetattr(&pty.slave).unwrap(), before);
        end(screen);
        assert_eq!(tcgetattr(&pty.slave).unwrap(), before);
        drop((other_thread, pty.slave));
        let mut output = Vec::new();
        File::from(pty.master).read_to_end(&mut output).unwrap_err();
        assert!(output.starts_with(b"\x1b[?1049h") && output.ends_with(b"\x1b[?1049l\x1b[?25h"));
    }

    #[test]
    fn a_panic_or_an_error_on_any_thread_restores_the_terminal() {
        let failure_of = |screen: Screen, work: fn(&Shared) -> Result<()>| {
            screen.spawn("failing", work).unwrap();
            screen.wait();
            screen.close().1.unwrap_err().to_string()
        };
        assert_restored(|screen| {
            let failure = failure_of(screen, |shared| shared.update(|_| panic!("on purpose")));
            assert_eq!(failure, "the view crashed");
        });
        assert_restored(|screen| assert_eq!(failure_of(screen, |_| Err(anyhow!("no"))), "no"));
        assert_restored(|screen| {
            catch_unwind(AssertUnwindSafe(move || screen.update(|_| panic!("on purpose"))))
                .unwrap_err();
        });
    }
}
