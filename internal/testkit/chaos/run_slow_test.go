//go:build slow

package main

import (
	"bytes"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop/topology"
)

// The runs are sequential, because each starts its own broker.
func TestRuns(t *testing.T) {
	backstop := filepath.Join(t.TempDir(), "backstop")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", backstop, "../../../cmd/backstop").CombinedOutput(); err != nil {
		t.Fatalf("build backstop: %v\n%s", err, out)
	}
	base := options{seed: 1, duration: 40 * time.Second, rate: 40, patience: 90 * time.Second, backstop: backstop}

	// mustFail returns the verdict of a run that has to fail, and show why.
	mustFail := func(t *testing.T, o options, faults ...fault) *verdict {
		var out bytes.Buffer
		v, err := run(t.Context(), o, faults, t.TempDir(), io.MultiWriter(&out, t.Output()))
		if v == nil || err == nil {
			t.Fatalf("got the verdict %v and the error %v, want both", v, err)
		}
		if want := "The timeline of " + v.firstBad(); !strings.Contains(out.String(), want) || !strings.Contains(out.String(), "* committed") {
			t.Errorf("the output lacks %q, or its commit", want)
		}
		if want := o.command(); !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want it to say %q", err, want)
		}
		return v
	}

	for _, db := range []string{onPostgres, onMySQL} {
		t.Run("nothing is lost under every kind of fault on "+db, func(t *testing.T) {
			o := base
			o.db = db
			v, err := run(t.Context(), o, plan(o), t.TempDir(), t.Output())
			if err != nil {
				t.Fatal(err)
			}
			if v.ways[guarded] <= v.fellBack || v.ways[stored] == 0 || v.ways[joined] == 0 || v.ways[delayed] == 0 || v.resends == 0 {
				t.Errorf("the run did not use every way to send, and a resend: %+v", v)
			}
			if v.ways[bySQL] == 0 {
				t.Error("no order was sent by SQL")
			}
			if v.drivers[withSQL] == 0 || v.drivers[withGORM] == 0 || db == onPostgres && v.drivers[withPgx] == 0 {
				t.Errorf("the orders used the drivers %v, want all", v.drivers)
			}
			if v.packs == 0 || v.entities == 0 {
				t.Errorf("the groups got %d packs and %d entities, want both", v.packs, v.entities)
			}
		})
	}

	t.Run("losses are found with no callback service", func(t *testing.T) {
		o := base
		o.noCallback, o.duration, o.patience = true, 5*time.Second, quietFor
		v := mustFail(t, o, fault{kind: purgeQueue, hold: 4 * time.Second, role: "billing", queue: topology.Queue(loadedTopic, "billing")})
		if v.count(lost) == 0 || v.count(lost) != len(v.findings) {
			t.Errorf("found %d lost among %d findings, want losses alone", v.count(lost), len(v.findings))
		}
	})

	t.Run("doubles and disorder are found with no inbox and Ordered off", func(t *testing.T) {
		o := base
		o.noInbox, o.duration, o.db = true, 5*time.Second, onMySQL
		// The other shop sweeps the outbox rows whose messages are stalled, and then both copies arrive.
		v := mustFail(t, o, fault{kind: stallLink, hold: 10 * time.Second, role: shopRole, replica: 1, server: toBroker},
			fault{kind: freeze, hold: 10 * time.Second, role: "billing", replica: 1})
		if twice, passed := v.count(doubled), v.count(outOfOrder); twice == 0 || passed == 0 || twice+passed != len(v.findings) {
			t.Errorf("found %d doubled and %d out of order among %d findings, want both and no other", twice, passed, len(v.findings))
		}
	})
}
