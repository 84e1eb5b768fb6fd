package compat

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

const submit = "POST /external/async/command"

var (
	tasksDump = dump{name: "v1/tasks", schema: tasksSchema, tables: "*", fill: fillTasks, migrate: func(s *site) {
		gateway, _ := s.gateway("--only", "api")
		gateway.stop()
	}}
	taskCommands = [][2]string{{"done", `{"cents": 1999}`}, {"failed", `{"refuse": true}`}, {"pending", `{"note": "订单"}`}}
)

func (s *site) tasksFile(platformURL string) string {
	return s.file(`
scheduler: {enabled: false}
tasks:
  topic: tasks-sample.commands
  platform: {url: "` + platformURL + `", rate: 100}
  callers:
    acme: {key_env: CALLER_KEY, rate: 500}
`)
}

// gateway runs "backstop tasks" beside a platform that answers with the command itself.
func (s *site) gateway(flags ...string) (*running, *client) {
	s.t.Helper()
	platform := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		command, err := io.ReadAll(r.Body)
		if err != nil || strings.Contains(string(command), "refuse") {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
		_, _ = w.Write(command)
	}))
	s.t.Cleanup(platform.Close)
	file := s.tasksFile(platform.URL)
	s.declare(file)
	gateway := s.start(s.backstop(append([]string{"tasks", "--config", file, "--listen", anyPort, "--probes", anyPort}, flags...)...))
	gateway.await(ready)
	caller := s.client("http://" + gateway.await(takingCommands))
	caller.header.Set("Authorization", "Bearer "+callerKey)
	return gateway, caller
}

const taskStatuses = `SELECT string_agg(status, ' ' ORDER BY request_id) FROM ` + tasksSchema + `.tasks`

// fillTasks leaves a task of each status.
func fillTasks(s *site) {
	gateway, caller := s.gateway()
	for _, command := range taskCommands {
		if command[0] == "pending" {
			s.awaitText("DONE FAILED", taskStatuses)
			gateway.stop()
			_, caller = s.gateway("--only", "api")
		}
		caller.header.Set("X-Request-Id", command[0])
		caller.call(submit, command[1], http.StatusAccepted)
	}
}

func TestOldTasksAreStillShownRememberedAndDelivered(t *testing.T) {
	t.Parallel()
	s := tasksDump.open(t)
	_, caller := s.gateway()
	var got strings.Builder
	var id string
	for _, command := range taskCommands {
		id = s.text(`SELECT id FROM `+tasksSchema+`.tasks WHERE request_id = $1`, command[0])
		caller.header.Set("X-Request-Id", command[0])
		fmt.Fprintf(&got, "%s, repeated\n%s", submit, indented(t, caller.call(submit, command[1], http.StatusAccepted)))
		route := "GET /external/async/tasks/" + id
		fmt.Fprintf(&got, "%s\n%s", route, indented(t, caller.call(route, "", http.StatusOK)))
	}
	golden(t, "output/task-api.txt", masked(got.String()))

	s.run("send", "--topic", "tasks-sample.commands", "--key", id, "--body", "{}") // its message was in the old broker
	s.awaitText("DONE FAILED DONE", taskStatuses)
}
