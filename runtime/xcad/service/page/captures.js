// Follows the watched folder. The service answers each poll within 2 s, so a longer silence may hide a capture.

const SILENCE_MS = 6000;
const RETRY_MS = 1000;

export async function followCaptures(request, onCapture, onContact) {
  let seen = null;
  let heard = Date.now();
  const inContact = () => Date.now() - heard < SILENCE_MS;
  const report = () => onContact(inContact());
  setInterval(report, 250); // by the clock, since timeouts stand still while a tablet sleeps
  document.addEventListener("visibilitychange", report);

  for (;;) {
    const asked = Date.now(); // an answer may have waited through a sleep, so it is only as fresh as its question
    try {
      const address = seen && inContact() ? `capture?seen=${seen}` : "capture";
      const response = await request(address, { signal: AbortSignal.timeout(SILENCE_MS) });
      if (!response.ok) throw new Error(response.statusText);
      const capture = await response.json();
      if (capture.id !== seen) onCapture(capture, seen === null);
      [seen, heard] = [capture.id, asked];
      report();
    } catch {
      heard = 0;
      report();
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}
