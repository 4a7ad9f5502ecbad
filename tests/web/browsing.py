"""What the browser tests do to a page, and read from it."""

import time

PATIENCE = 120  # seconds; only a failure waits this long
# Notes where in its file each <video> and <audio> begins to play, and where it is when it is let go of.
LOG_PLAYBACK = """
    window.played = [];
    const play = HTMLMediaElement.prototype.play;
    HTMLMediaElement.prototype.play = function () {
        if (this.paused) played.push({ target: this, from: this.currentTime, to: 0 });
        return play.call(this);
    };
    const load = HTMLMediaElement.prototype.load;
    HTMLMediaElement.prototype.load = function () {
        for (const own of played) if (own.target === this) own.to = this.currentTime;
        return load.call(this);
    };
"""
_PLAYED = """tag => played.filter(({ target }) => target.localName === tag).map(({ target, from, to }) =>
    ({ from, to: to || target.currentTime, playing: !target.paused }))"""
_DROP = """(body, files) => {
    const dataTransfer = new DataTransfer();
    for (const [name, text] of files)
        dataTransfer.items.add(new File([Uint8Array.from(text, (letter) => letter.charCodeAt())], name));
    body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


def until(check):
    """Playwright's own waiting for a script needs `eval`, which the page's policy forbids."""
    deadline = time.monotonic() + PATIENCE
    while not (result := check()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def played(page, tag="video"):
    """Each time that a "video" or an "audio" was started: `from` where, `to` where, and whether it is `playing`."""
    return page.evaluate(_PLAYED, tag)


def drop(page, *paths):
    page.locator("main section").first.wait_for()
    page.locator("body").evaluate(_DROP, [[path.name, path.read_bytes().decode("latin-1")] for path in paths])


def downloaded(page, control):
    with page.expect_download() as download:
        control.click()
    return download.value.path().rename(download.value.path().with_name(download.value.suggested_filename))


def seconds(shown):
    """Read a span as a card shows it."""
    return [60 * int(end.partition(":")[0]) + float(end.partition(":")[2]) for end in shown.split("\N{EN DASH}")]


def forgive(page, *words):
    """Take from the page's problems those that a test has caused. There must be some."""
    expected = [problem for problem in page.problems if any(word in problem for word in words)]
    assert expected
    page.problems[:] = [problem for problem in page.problems if problem not in expected]
