package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle"
)

const (
	// startPatience bounds the wait for a server or a process.
	startPatience = 3 * time.Minute
	pollEvery     = 250 * time.Millisecond
	// quietFor is how long the system must have no work left to count as settled. It is long enough for any
	// check, resend or duplicate that is still in flight to arrive.
	quietFor = checkAfter + grace + 2*time.Second
)

// run starts a system, injects the faults and judges the result. It returns an error if the guarantee was
// broken, or an error and no verdict if it could not find out. The processes log to dir.
func run(ctx context.Context, opts options, faults []fault, dir string, out io.Writer) (v *verdict, err error) {
	s := &system{options: opts, dir: dir, token: rand.Text(), urls: map[string]string{}}
	s.narrator = &narrator{out: out, began: time.Now()}
	ctx, s.fail = context.WithCancelCause(ctx)
	defer func() {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		s.fail(nil)
		s.close()
		if err != nil {
			err = fmt.Errorf("seed %d failed: %w\nrepeat it with: %s", opts.seed, err, opts.command())
		}
	}()

	s.say("%s", opts.command())
	if err := s.start(ctx); err != nil {
		return nil, err
	}
	s.say("all are ready")
	lifecycle.Sleep(ctx, settleQueue) // the queues are new, and the first fault may crash the broker
	w := newWatch(s)
	watching, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { w.run(watching) })
	var applied []outcome
	if opts.alone {
		applied, err = s.applyAlone(ctx, faults)
	} else {
		applied, err = s.applyTogether(ctx, faults)
	}
	stop()
	watcher.Wait()
	if ctx.Err() != nil {
		return nil, nil
	}
	unsettled := errors.Join(err, s.settle(ctx))

	e, err := w.evidence(ctx)
	if err != nil {
		return nil, errors.Join(unsettled, err)
	}
	v = judge(e)
	v.print(s.narrator, applied)
	if opts.soak {
		unsettled = errors.Join(unsettled, judgeUsage(s.narrator, w.samples))
	}
	if key := v.firstBad(); key != "" {
		unsettled = errors.Join(unsettled, s.printTimeline(ctx, key))
	}
	return v, errors.Join(v.err(), unsettled)
}

// outcome is a fault that was applied.
type outcome struct {
	fault
	// recovery is known only if no other fault was applied at the same time.
	recovery time.Duration
	timed    bool
}

// applyTogether applies each fault at its time, or as soon after as its lane is free.
func (s *system) applyTogether(ctx context.Context, faults []fault) ([]outcome, error) {
	var (
		began   = time.Now()
		lanes   = map[string]chan struct{}{}
		running sync.WaitGroup
		mu      sync.Mutex
		applied []outcome
		errs    []error
	)
	for _, f := range faults {
		before, done := lanes[f.lane()], make(chan struct{})
		if f.lane() != "" {
			lanes[f.lane()] = done
		}
		running.Go(func() {
			defer close(done)
			if before != nil {
				<-before
			}
			if !lifecycle.Sleep(ctx, time.Until(began.Add(f.at))) {
				return
			}
			_, err := s.apply(ctx, f)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				errs = append(errs, fmt.Errorf("%v: %w", f, err))
			} else {
				applied = append(applied, outcome{fault: f})
			}
		})
	}
	running.Wait()
	lifecycle.Sleep(ctx, time.Until(began.Add(s.duration)))
	return applied, errors.Join(errs...)
}

// applyAlone applies each fault after the system has recovered from the previous one. It continues until the
// duration has passed and every kind of fault has been applied.
func (s *system) applyAlone(ctx context.Context, faults []fault) ([]outcome, error) {
	var applied []outcome
	end := time.Now().Add(s.duration)
	for _, f := range faults {
		if time.Now().After(end) && len(applied) >= len(faultKinds(s.options)) {
			break
		}
		lifted, err := s.apply(ctx, f)
		if err != nil {
			return applied, fmt.Errorf("%v: %w", f, err)
		}
		recovery, err := s.timeRecovery(ctx, lifted)
		if err != nil {
			return applied, fmt.Errorf("no recovery from %v: %w", f, err)
		}
		s.say("  recovered in %.1f s", recovery.Seconds())
		applied = append(applied, outcome{fault: f, recovery: recovery, timed: true})
	}
	return applied, nil
}

// settle closes the shop, and waits until no work is left or the system stops making progress.
func (s *system) settle(ctx context.Context) error {
	for _, r := range s.of(shopRole) {
		err := await(ctx, startPatience, func(ctx context.Context) error { return r.call(ctx, http.MethodPost, "/close") })
		if err != nil {
			return fmt.Errorf("close the shop: %w", err)
		}
	}
	s.say("the shop is closed; waiting for the system to settle")
	var (
		left                   backlog
		err                    error
		least                  = map[string]int{}
		progressed, busy, said = time.Now(), time.Now(), time.Now()
	)
	for lifecycle.Sleep(ctx, time.Second) {
		left, err = s.backlog(ctx)
		if err == nil && len(left) == 0 {
			err = ready(ctx, s.replicas)
		} else if err == nil {
			err = errors.New(left.String())
		}
		for what, n := range left {
			if before, seen := least[what]; !seen || n < before {
				least[what], progressed = n, time.Now()
			}
		}
		switch {
		case err == nil && time.Since(busy) >= quietFor:
			s.say("settled")
			return nil
		case err == nil:
			continue
		case time.Since(progressed) > s.patience:
			return fmt.Errorf("not settled, and no progress for %v: %w", s.patience, err)
		case time.Since(said) > 10*time.Second:
			s.say("  %v", err)
			said = time.Now()
		}
		busy = time.Now()
	}
	return ctx.Err()
}

// await calls try until it succeeds. If patience runs out first, it returns the last error.
func await(ctx context.Context, patience time.Duration, try func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for last := error(nil); ; {
		err := try(bounded)
		if err == nil {
			return nil
		}
		if last == nil || bounded.Err() == nil {
			last = err
		}
		if !lifecycle.Sleep(bounded, pollEvery) {
			return fmt.Errorf("stopped waiting: %w", last)
		}
	}
}

// narrator prints the progress of a run, and keeps each line with its time for the timeline.
type narrator struct {
	out   io.Writer
	began time.Time

	mu   sync.Mutex
	said []moment
}

// moment is one line of a timeline.
type moment struct {
	at   time.Time
	what string
}

func (n *narrator) say(format string, args ...any) {
	m := moment{time.Now(), fmt.Sprintf(format, args...)}
	n.mu.Lock()
	n.said = append(n.said, m)
	n.mu.Unlock()
	n.print(m)
}

func (n *narrator) print(m moment) {
	fmt.Fprintf(n, "%7.2fs  %s\n", m.at.Sub(n.began).Seconds(), m.what)
}

func (n *narrator) history() []moment {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.said)
}

func (n *narrator) Write(p []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.out.Write(p)
}
