//go:build slow

package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/cli/doctor"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/testkit/testlink"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

// writeBeside replaces a file in the directory of the configuration file.
func (r *liveRig) writeBeside(name, format string, args ...any) {
	r.t.Helper()
	dir := filepath.Dir(r.file)
	text := strings.ReplaceAll(fmt.Sprintf(format, args...), "TOPIC", r.topic)
	noError(r.t, os.MkdirAll(filepath.Join(dir, "teams"), 0o700))
	noError(r.t, os.WriteFile(filepath.Join(dir, "new"), []byte(text), 0o600))
	noError(r.t, os.Rename(filepath.Join(dir, "new"), filepath.Join(dir, name)))
}

// serveInstead replaces the rig's callback service with the serve command.
func (r *liveRig) serveInstead() *liveRun {
	r.t.Helper()
	r.StopCallback()
	run := r.start(serveLine, "")
	r.waitForText(&run.stderr, "msg=ready")
	return run
}

// afterEdit calls edit, and waits until serve logs the text once more. It returns the new log lines.
func (r *liveRig) afterEdit(serve *liveRun, text string, edit func()) (logged string) {
	r.t.Helper()
	before := len(serve.stderr.String())
	edit()
	r.WaitFor(text, func() error {
		if logged = serve.stderr.String()[before:]; !strings.Contains(logged, text) {
			return fmt.Errorf("it has logged %q", logged)
		}
		return nil
	})
	return logged
}

func (r *liveRig) wantRefusedGauge(serve *liveRun, value string) {
	r.t.Helper()
	address := regexp.MustCompile(`msg=listening address=(\S+)`).FindStringSubmatch(serve.stderr.String())[1]
	res, err := http.Get("http://" + address + "/metrics")
	noError(r.t, err)
	defer res.Body.Close()
	metrics, err := io.ReadAll(res.Body)
	noError(r.t, err)
	if got := regexp.MustCompile(`(?m)^backstop_config_refused.* (\d)$`).FindSubmatch(metrics); got == nil || string(got[1]) != value {
		r.t.Errorf("the gauge is %q, want %s", got, value)
	}
}

// waitForTopology waits until the message DB and the broker match the file.
func (r *liveRig) waitForTopology() {
	r.t.Helper()
	r.WaitFor("the topology", func() error {
		if got := r.start("topology plan", "").wait(); got.stdout != "Nothing to change.\n" {
			return fmt.Errorf("%+v", got)
		}
		return nil
	})
}

// crm is a second team's sender, with its own resend endpoint and token.
func (r *liveRig) crm(h *history, topic, token string) (*upstream.Topic[string], *httptest.Server) {
	r.t.Helper()
	up, err := upstream.New(upstream.Config{BrokerURL: r.BrokerURL, DB: r.DB, Token: token, Log: r.Log})
	noError(r.t, err)
	sender, err := upstream.NewTopic(up, h.topicConfig(topic))
	noError(r.t, err)
	r.Go(up.Run)
	_, handler := up.ResendHandler()
	server := httptest.NewServer(handler)
	r.t.Cleanup(server.Close)
	return sender, server
}

const (
	reloaded = "reloaded the configuration"
	crmFile  = "upstreams: {crm: {url: %q, token_file: crm.token}}\ntopics: {%s: {upstream: crm, check_after: 200ms, groups: [%s]}}"
)

func TestASecondTeamJoinsAndMovesItsUpstreamWithoutARestart(t *testing.T) {
	t.Parallel()
	r := newLiveRig(t)
	r.writeBeside("backstop.yaml", "include: teams/*.yaml\ngrace: 1s\nscheduler: {jobs: {resend-stuck: 200ms, reconcile: 500ms}}")
	r.writeBeside("teams/orders.yaml", "topics: {TOPIC: {check_after: 1s}}")
	serve, leads, h := r.serveInstead(), r.Topic("leads.won"), &history{}
	sender, first := r.crm(h, leads, "first-token")

	r.writeBeside("teams/crm.token", "first-token\n")
	r.afterEdit(serve, reloaded, func() { r.writeBeside("teams/crm.yaml", crmFile, first.URL, leads, "mail") })
	r.waitForTopology()
	mail := r.Group("leads.won", "mail")
	lose := func(prefix string) string {
		key := h.add(prefix, 1, time.Now())[0]
		noError(t, sender.Send(t.Context(), backstop.Message[string]{Key: key}))
		if lost := mail.PurgeQueue(); lost != 1 {
			t.Fatalf("lost %d messages, want 1", lost)
		}
		return key
	}
	resendOne := func(key string) {
		t.Helper()
		r.want(0, "consume --count 1 --group mail --topic "+leads, fmt.Sprintf(`"key":%q`, key), `"attempt":1`)
		mail.WaitForReceipt(key)
	}

	// A wrong file changes nothing, not even with its valid parts.
	logged := r.afterEdit(serve, "keeping the old one", func() {
		r.writeBeside("teams/crm.yaml", crmFile+"\ngrace: 2s", "http://127.0.0.1:1", leads, "mail, typo")
	})
	if !strings.Contains(logged, "teams/crm.yaml:3: grace") {
		t.Errorf("the log does not name the file: %s", logged)
	}
	r.wantRefusedGauge(serve, "1")
	resendOne(lose("kept"))

	_, second := r.crm(h, leads, "second-token")
	first.Close()
	r.afterEdit(serve, reloaded, func() { r.writeBeside("teams/crm.yaml", crmFile, second.URL, leads, "mail") })
	r.afterEdit(serve, reloaded, func() { r.writeBeside("teams/crm.token", "second-token") })
	r.wantRefusedGauge(serve, "0")
	r.waitForTopology()
	resendOne(h.add("never-sent", 1, time.Now())[0]) // reconciling uses the new address too

	// The topic stays until it is pruned, so its upstream stays too.
	logged = r.afterEdit(serve, reloaded, func() { noError(t, os.Remove(filepath.Join(filepath.Dir(r.file), "teams/crm.yaml"))) })
	if !strings.Contains(logged, "a topic still needs it") {
		t.Errorf("the log does not say that the upstream stays: %s", logged)
	}
	resendOne(lose("orphan"))
	if strings.Contains(serve.stderr.String(), "-token") {
		t.Errorf("the log has a token: %s", &serve.stderr)
	}
}

func TestAReloadAddsGroupsButLeavesOtherChangesToApplyOrARestart(t *testing.T) {
	t.Parallel()
	r := newLiveRig(t, topology.Group{Name: "billing"})
	r.write("topics: {TOPIC: {groups: [billing]}}")
	serve := r.serveInstead()
	r.want(0, "pause --topic TOPIC --by ada")
	r.afterEdit(serve, reloaded, func() { r.writeBeside("backstop.yaml", "topics: {TOPIC: {groups: [billing, search]}}") })
	r.waitForTopology()
	r.want(0, "pause --list", "billing", "ada")

	logged := r.afterEdit(serve, reloaded, func() {
		r.writeBeside("backstop.yaml", "horizon: 9d\ntopics: {TOPIC: {resend: manual, groups: [billing, search]}, TOPIC.old: {exchange: amq.topic}}")
	})
	for _, part := range []string{"the setting resend is different", "it adopts an exchange", "keys=horizon"} {
		if !strings.Contains(logged, part) {
			t.Errorf("the log lacks %q: %s", part, logged)
		}
	}
	r.want(0, "topology plan", "set     resend of topic TOPIC: auto -> manual", "add     topic TOPIC.old")
	r.afterEdit(serve, `unknown job \"purg\"`, func() { r.writeBeside("backstop.yaml", "topics:\nscheduler: {jobs: {purg: 1m}}") })
}

func TestAReloadWaitsUntilAnotherDeploymentHasLeftItsNewDomain(t *testing.T) {
	t.Parallel()
	r, other := newLiveRig(t), newLiveRig(t)
	r.write("topics: {TOPIC: {}}")
	serve := r.serveInstead()
	r.afterEdit(serve, "a different message DB is using domain", func() {
		r.writeBeside("backstop.yaml", "topics: {TOPIC: {}, TOPIC.new: {}, %s: {}}", other.topic)
	})
	r.wantRefusedGauge(serve, "1")
	if topics, err := dbtest.Open(t, r.MessageDB).Topics(t.Context()); err != nil || len(topics) != 1 {
		t.Errorf("the refused file left %d topics: %v", len(topics), err)
	}
	r.afterEdit(serve, reloaded, other.StopCallback)
	r.waitForTopology()
}

func TestAReloadWaitsForAServerThatIsDown(t *testing.T) {
	t.Parallel()
	for _, variable := range []string{envDatabaseURL, envBrokerURL} {
		t.Run(variable, func(t *testing.T) {
			t.Parallel()
			r := newLiveRig(t)
			link := testlink.New(t, r.env[variable])
			r.env[variable] = link.URL
			r.write("topics: {TOPIC: {}}")
			serve := r.serveInstead()
			link.Cut()
			r.afterEdit(serve, "waiting to apply the changed configuration", func() {
				r.writeBeside("backstop.yaml", "topics: {TOPIC: {}, TOPIC.new: {groups: [search]}}")
			})
			r.afterEdit(serve, reloaded, link.Restore)
			r.waitForTopology()
		})
	}
}

func TestEachTeamPlansPrunesAndDiagnosesOnlyItsOwnDomain(t *testing.T) {
	t.Parallel()
	r := newShopRig(t, topology.Group{Name: "billing"})
	leads := r.Topic("leads.won")
	orders, crm := " --domain "+string(wire.DomainOf(r.topic)), " --domain "+string(wire.DomainOf(leads))
	_, err := upstream.NewTopic(r.Upstream(upstream.Config{}), new(history).topicConfig(r.topic))
	noError(t, err)
	r.countInInbox(r.topic, "billing")
	paid, won := "TOPIC: {"+shopSettings+", groups: [billing]}", leads+": {upstream: other, groups: [mail]}"

	// With one file for both teams, the other domain is not stored, and its token is not needed.
	r.applyShop(paid+", TOPIC.old: {}, "+won, orders)
	r.want(0, "topology plan"+crm, "add     topic "+leads)
	r.want(0, "topology apply"+crm)
	r.want(0, "doctor"+orders, "ok       upstreams")
	r.want(1, "doctor"+crm, "OTHER_TOKEN", "group mail of "+leads+" has no consumer")

	// With a file for each team.
	r.writeShop(paid)
	r.want(0, "topology plan --prune", "remove  topic "+leads, "name your own with --domain")
	if out := r.want(0, "topology apply --prune"+orders, "remove  topic TOPIC.old"); strings.Contains(out, leads) {
		t.Errorf("it touched the other domain:\n%s", out)
	}
	r.want(0, "doctor"+orders)
	r.writeShop(paid + ", " + won)
	r.want(0, "topology plan --prune"+orders+","+string(wire.DomainOf(leads)), "Nothing to change.")

	for _, command := range []string{"topology plan", "topology apply --prune", "doctor"} {
		r.want(1, command+" --domain odrers", `has a topic in domain "odrers"; name one of leads-`)
		r.want(statusUsage, command+" --domain=", "is not a domain")
		r.want(statusUsage, command+" --domain TOPIC", "write the first segment")
	}
}

func TestTheDoctorSuggestsAPruneOnlyIfItRemovesNothingInUse(t *testing.T) {
	t.Parallel()
	r := newLiveRig(t)
	// Each topic has its own domain, except for the last one.
	settings := map[string]string{"ungrouped": "", "silent": "{name: g, receipts: false}"}
	names := []string{"idle", "consumed", "queued", "handled", "delayed", "lost", "ungrouped", "silent", "queued.idle"}
	var topics []string
	for _, name := range names {
		group, special := settings[name]
		if !special {
			group = "g"
		}
		topics = append(topics, fmt.Sprintf("%s: {check_after: %s, groups: [%s]}", r.Topic(name),
			map[bool]string{true: "100ms", false: "1h"}[name == "lost"], group))
	}
	r.write("topics: {" + strings.Join(topics, ", ") + "}")
	r.want(0, "topology apply")
	r.StopCallback()
	r.StartCallback() // it serves the new domains at once

	r.countInInbox(r.Topic("consumed"), "g")
	for name, flags := range map[string]string{"queued": "", "handled": "", "delayed": " --delay 1h", "lost": ""} {
		r.want(0, "send --key k --body 1 --topic "+r.Topic(name)+flags)
	}
	r.want(0, "consume --count 1 --group g --topic "+r.Topic("handled"))
	r.Group("handled", "g").WaitForReceipt("k")
	r.Group("lost", "g").WaitForCase("k", "waiting")
	r.Group("lost", "g").PurgeQueue()
	r.want(0, "discard k --topic "+r.Topic("lost"), "Discarded: 1.")
	r.WaitFor("the delayed message", func() error {
		if got := r.start("status k --topic "+r.Topic("delayed"), "").wait(); !strings.Contains(got.stdout, "scheduled") {
			return errors.New(got.stdout)
		}
		return nil
	})

	onlyIdle := `"backstop topology apply --prune --domain ` + r.Topic("idle") + `"`
	r.write("topics:")
	out := r.want(1, "doctor --json", "has a consumer", "has messages waiting", "has receipts or cases", "has delayed messages",
		"it has no group", "has receipts: false", "first add to the file what is in use")
	suggested := 0
	for _, f := range liveLines[doctor.Finding](t, out) {
		if !strings.Contains(f.Remedy, "prune") {
			continue
		}
		if suggested++; !strings.HasSuffix(f.Remedy, onlyIdle) || !strings.Contains(f.Detail, r.Topic("idle")) {
			t.Errorf("it suggests %q for %q", f.Remedy, f.Detail)
		}
	}
	if suggested != 3 {
		t.Errorf("it suggests a prune %d times, want once for the idle topic and twice for its group", suggested)
	}
}
