package backstoptest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/topology"
)

const (
	waitTimeout = 90 * time.Second
	pollEvery   = 50 * time.Millisecond
	// quietFor allows time for frames that are being stored, which the broker's queue depth does not include.
	quietFor = 500 * time.Millisecond
)

// WaitFor calls check until it returns nil. After 90 s it fails the test with the last error from check.
func (s *System) WaitFor(what string, check func() error) {
	s.t.Helper()
	for deadline := time.Now().Add(waitTimeout); ; time.Sleep(pollEvery) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("timed out waiting for %s: %v", what, err)
		}
	}
}

// WaitUntilSettled waits until every check has been processed, no case is open and no group has a message waiting.
// Dead cases, the blocked cases that wait behind them, parked frames and delayed messages may remain.
func (s *System) WaitUntilSettled() {
	s.t.Helper()
	var quietSince time.Time
	s.WaitFor("the system to settle", func() error {
		if err := s.unsettled(); err != nil {
			quietSince = time.Time{}
			return err
		}
		if quietSince.IsZero() {
			quietSince = time.Now()
		}
		if quiet := time.Since(quietSince); quiet < quietFor {
			return fmt.Errorf("it has been quiet for only %v", quiet)
		}
		return nil
	})
}

func (s *System) unsettled() error {
	ctx := s.t.Context()
	topics, err := s.db.Topics(ctx)
	if err != nil {
		return err
	}
	for _, t := range topics {
		for _, g := range t.Groups {
			open, err := s.db.GroupCases(ctx, g, "", true)
			if err != nil {
				return err
			}
			// A blocked case waits for another case, and that one decides whether the system is settled.
			open = slices.DeleteFunc(open, msgdb.Case.Blocked)
			if len(open) > 0 {
				return fmt.Errorf("group %s has %d open cases, such as %+v", g.Name, len(open), publicCase(open[0]))
			}
		}
	}
	unchecked, err := s.db.Count(ctx, "count changed ordering keys", `SELECT FROM ?schema.order_checks`)
	if err != nil {
		return err
	}
	if unchecked > 0 {
		return errors.New("the callback service has not yet checked whether blocked cases can be released")
	}
	gates, err := s.db.Gates(ctx, 0)
	if err != nil {
		return err
	}
	if len(gates) > 0 {
		return fmt.Errorf("group %s has checks that wait for its backlog", gates[0].Group)
	}
	for _, l := range topology.Of(topics) {
		queues := l.Adopted.Queues
		for _, q := range l.Queues {
			if q.Name != l.Domain.Parked() {
				queues = append(queues, q.Name)
			}
		}
		for _, queue := range queues {
			depth, err := s.link.Depth(ctx, queue)
			if err != nil {
				return err
			}
			if depth.Ready > 0 {
				return fmt.Errorf("queue %s holds %d messages", queue, depth.Ready)
			}
		}
	}
	return nil
}
