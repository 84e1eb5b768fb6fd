package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/backstopmq/backstop/internal/cli/records"
	"github.com/backstopmq/backstop/internal/wire"
)

// sendMemory is enough for the largest body and its copies on the way to the broker. Without a limit, Go would let
// the heap grow to twice that.
const sendMemory = 40 << 20

// sendInput returns the messages that the flags specify, after validating all of them.
func sendInput(ctx context.Context, c *call) (spool *records.Spool, contentType string, err error) {
	const jsonType, textType = "application/json", "text/plain"
	set := c.flags.IsSet
	switch {
	case set("file") && !set("key") && !set("body"):
		spool, err = sendFile(ctx, c)
		return spool, jsonType, err
	case set("file") || !set("key") || !set("body"):
		return nil, "", usagef("use either --file, or --key and --body")
	case set("key-field") || set("from-line"):
		return nil, "", usagef("--key-field and --from-line require --file")
	}
	one := records.Record{Key: c.flags.String("key"), Body: []byte(c.flags.String("body"))}
	if err := wire.CheckKey(one.Key); err != nil {
		return nil, "", usagef("%w", err)
	}
	spool, contentType = &records.Spool{}, textType
	if json.Valid(one.Body) {
		contentType = jsonType
	}
	return spool, contentType, spool.Add(one)
}

func sendFile(ctx context.Context, c *call) (*records.Spool, error) {
	file, name, err := c.openInput("file")
	if err != nil {
		return nil, err
	}
	defer file.Close()

	spool := &records.Spool{}
	var repeats records.Repeats
	read := make(chan error, 1)
	go func() { // a read from a terminal or a pipe cannot be interrupted
		var err error
		repeats, err = spoolFile(c, file, spool)
		read <- err
	}()
	select {
	case <-ctx.Done(): // the goroutine still uses the spool, whose file disappears when the program exits
		return nil, exitStatus(statusInterrupted, errors.New("interrupted; nothing was sent"))
	case err := <-read:
		if err != nil {
			spool.Close()
			return nil, fmt.Errorf("nothing was sent: %s: %w", printable(name), err)
		}
	}
	if spool.NoFile != nil {
		c.log.WarnContext(ctx, "cannot create a temporary file, so the messages are held in memory; "+
			"set TMPDIR to a writable directory", "error", spool.NoFile)
	}
	if spool.Len() == 0 {
		c.log.WarnContext(ctx, "there is nothing to send", "file", name)
	}
	if repeats.Count > 0 {
		c.log.Warn("some keys repeat, so groups will treat those messages as duplicates; each event needs its own key",
			"repeats", repeats.Count, "first_key", repeats.Key, "line", repeats.Line)
	}
	return spool, nil
}

// spoolFile validates the whole file, and copies the records that are to be sent.
func spoolFile(c *call, file io.Reader, to *records.Spool) (records.Repeats, error) {
	c.limitMemory(sendMemory)
	fromLine, limited := c.flags.Int("from-line"), true
	err := records.Read(file, c.flags.String("key-field"), func(r records.Record) error {
		if to.NoFile != nil && limited { // the limit cannot be kept, and would only slow the program down
			limited = false
			c.limitMemory(math.MaxInt64)
		}
		if r.Line < fromLine {
			return nil
		}
		return to.Add(r)
	})
	if err != nil {
		return records.Repeats{}, err
	}
	return to.Repeats()
}
