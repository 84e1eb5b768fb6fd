package tasks

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/backstopmq/backstop/internal/outbound"
)

type outcome string

const (
	succeeded outcome = "succeeded"
	// A refused call would be refused again. After a transient failure, a retry may succeed.
	refused   outcome = "refused"
	transient outcome = "transient"
	// unreachable means that no request was written.
	unreachable outcome = "unreachable"
)

// answer is the result of a call.
type answer struct {
	outcome outcome
	result  []byte
	cut     bool
	// problem is shown to the task's caller. cause may contain host names, so it is only logged.
	problem    string
	cause      error
	retryAfter time.Duration
}

// call posts a command to the platform, once.
func call(ctx context.Context, client *outbound.Client, p Platform, c command) answer {
	a := client.Post(ctx, outbound.Request{
		URL: p.URL, Header: callHeader(p, c), Body: c.body, Timeout: p.Timeout, MaxAnswer: maxBody, Secrets: []string{p.Token},
	})
	switch {
	case a.OK():
		return answer{outcome: succeeded, result: a.Body, cut: a.Cut}
	case a.Failure == outbound.Unreachable:
		return answer{outcome: unreachable, problem: "the platform cannot be reached", cause: a.Err}
	case a.Failure == outbound.TimedOut:
		return answer{outcome: transient, problem: fmt.Sprintf("the platform did not answer within %v", p.Timeout)}
	case a.Failure == outbound.Broken:
		return answer{outcome: transient, problem: "the connection to the platform was lost before it answered", cause: a.Err}
	case a.Status == http.StatusRequestTimeout, a.Status == http.StatusTooManyRequests, a.Status >= http.StatusInternalServerError:
		return answer{outcome: transient, problem: "the platform answered " + a.Summary(), retryAfter: a.RetryAfter}
	}
	return answer{outcome: refused, problem: "the platform answered " + a.Summary()}
}

func callHeader(p Platform, c command) http.Header {
	h := http.Header{"Content-Type": {"application/json"}, "Idempotency-Key": {c.id}}
	if c.requestID != "" {
		h.Set(requestIDHeader, c.requestID)
	}
	if p.TokenHeader != "" {
		h.Set(p.TokenHeader, p.Token)
	} else if p.Token != "" {
		h.Set("Authorization", "Bearer "+p.Token)
	}
	return h
}
