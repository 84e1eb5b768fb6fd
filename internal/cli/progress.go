package cli

import (
	"time"

	"github.com/schollz/progressbar/v3"
)

const (
	redrawEvery = 100 * time.Millisecond
	// progressLogEvery is the interval between progress log lines when there is no bar.
	progressLogEvery = 5 * time.Second
)

// progress shows the progress of a long operation on stderr. On a terminal it draws a bar. Otherwise, or with
// --json, it logs a line periodically.
type progress struct {
	c      *call
	what   string
	bar    *progressbar.ProgressBar
	logged time.Time
}

// progress starts showing an operation, such as "replaying". Call clear before other output and at the end.
func (c *call) progress(what string) *progress {
	p := &progress{c: c, what: what, logged: time.Now()}
	if isTerminal(c.Stderr) && !c.flags.Bool("json") {
		p.bar = progressbar.NewOptions(1,
			progressbar.OptionSetWriter(c.Stderr), progressbar.OptionSetDescription(what),
			progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString(""),
			progressbar.OptionSetWidth(20), progressbar.OptionClearOnFinish(), progressbar.OptionThrottle(redrawEvery))
	}
	return p
}

// set is an [ops.Progress].
func (p *progress) set(done, total int) {
	switch total = max(total, done, 1); {
	case p.bar != nil:
		if p.bar.GetMax() != total {
			p.bar.ChangeMax(total)
		}
		_ = p.bar.Set(done) // a broken bar must not stop the work
	case time.Since(p.logged) >= progressLogEvery:
		p.logged = time.Now()
		p.c.log.Info(p.what, "done", done, "total", total)
	}
}

// clear removes the bar from the screen until the next call to set.
func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear() // as in set
	}
}
