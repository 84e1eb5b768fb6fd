package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/lifecycle"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
)

// settleQueue is how long to wait before crashing a new quorum queue, or deleting one that has just started.
// Without the wait, RabbitMQ can need manual repair: see docs/servers.md.
const settleQueue = 2 * time.Second

// alarm raises a memory alarm, holds it for %d ms, and prints the alarms that were active at the end. It does
// all this in one rabbitmqctl call, which uses half the CPU time of two.
const alarm = `Was = vm_memory_monitor:get_vm_memory_high_watermark(),
	vm_memory_monitor:set_vm_memory_high_watermark(0.000001), timer:sleep(%d), Alarms = rabbit_alarm:get_alarms(),
	vm_memory_monitor:set_vm_memory_high_watermark(Was), Alarms.`

func groupQueues(groups ...string) []string {
	var queues []string
	for _, group := range groups {
		for _, topic := range topics {
			queues = append(queues, topology.Queue(topic, group))
		}
	}
	return queues
}

var domain = wire.DomainOf(loadedTopic)

// ownQueues returns the domain's own queues, in the order in which a check passes through them.
func ownQueues() []string { return []string{domain.Delay(checkAfter), domain.Callback()} }

// server is a broker node or a database.
type server interface {
	Start(context.Context) error
	Stop(context.Context) error
	Kill() error
	Close() error
	LogFile() string
}

// apply injects a fault, holds it and lifts it. It returns the time when the fault was lifted or, if Backstop
// itself must repair the damage, the time when the fault was injected.
func (s *system) apply(ctx context.Context, f fault) (lifted time.Time, err error) {
	s.say("%v", f)
	switch f.kind {
	case kill:
		r := s.targets(f)[0]
		r.kill()
		lifecycle.Sleep(ctx, f.hold)
		err = r.start()
	case freeze:
		r := s.targets(f)[0]
		err = r.signal(syscall.SIGSTOP)
		lifecycle.Sleep(ctx, f.hold)
		err = errors.Join(err, r.signal(syscall.SIGCONT))
	case brokerRestart, brokerCrash:
		err = restart(ctx, s.nodes[f.node], f.kind == brokerCrash, f.hold)
	case leaderCrash:
		err = s.crashLeader(ctx, f)
	case databaseRestart, databaseCrash:
		err = restart(ctx, s.databases[f.server], f.kind == databaseCrash, f.hold)
	case messageFailover, businessFailover:
		err = s.failOver(ctx, f)
	case memoryAlarm:
		var out string
		out, err = s.nodes[f.node].Ctl(ctx, "eval", fmt.Sprintf(alarm, f.hold.Milliseconds()))
		if err == nil && !strings.Contains(out, "memory") {
			err = fmt.Errorf("the broker raised no alarm: %s", out)
		}
	case purgeQueue:
		err = s.purge(ctx, f)
	case deleteQueue:
		return s.delete(ctx, f)
	case cutLink:
		err = s.holdLinks(f, (*link).cut, func() error { lifecycle.Sleep(ctx, f.hold); return nil })
	case stallLink:
		err = s.holdLinks(f, (*link).stall, func() error { lifecycle.Sleep(ctx, f.hold); return nil })
	case halfOpenLink:
		for _, r := range s.targets(f) {
			r.links[f.server].halfOpen()
		}
		return time.Now(), nil
	}
	if err == nil {
		s.say("  over: %v", f)
	}
	return time.Now(), err
}

func (s *system) targets(f fault) []*replica {
	all := s.of(f.role)
	if f.replica == everyReplica {
		return all
	}
	return all[f.replica-1 : f.replica]
}

func restart(ctx context.Context, server server, crash bool, down time.Duration) (err error) {
	if crash {
		err = server.Kill()
	} else {
		stopping, cancel := context.WithTimeout(ctx, startPatience)
		defer cancel()
		err = server.Stop(stopping)
	}
	if err != nil {
		return err
	}
	lifecycle.Sleep(ctx, down)
	return server.Start(ctx)
}

func (s *system) crashLeader(ctx context.Context, f fault) error {
	var node int
	err := await(ctx, startPatience, func(ctx context.Context) (err error) {
		node, err = s.cluster.Leader(ctx, f.queue)
		return err
	})
	if err != nil {
		return err
	}
	s.say("  the leader is node %d", node)
	return restart(ctx, s.nodes[node], true, f.hold)
}

// holdLinks applies harm to the fault's links while meanwhile runs, then restores them.
func (s *system) holdLinks(f fault, harm func(*link) func() error, meanwhile func() error) error {
	var restorers []func() error
	for _, r := range s.targets(f) {
		restorers = append(restorers, harm(r.links[f.server]))
	}
	err := meanwhile()
	for _, restore := range restorers {
		err = errors.Join(err, restore())
	}
	return err
}

// purge disconnects the group first, because a queue whose consumers keep up is empty and would lose nothing.
func (s *system) purge(ctx context.Context, f fault) error {
	return s.holdLinks(fault{role: f.role, replica: everyReplica, server: toBroker}, (*link).cut, func() error {
		lifecycle.Sleep(ctx, f.hold)
		return s.destroy(ctx, func(ch *amqp.Channel) (int, error) { return ch.QueuePurge(f.queue, false) })
	})
}

func (s *system) delete(ctx context.Context, f fault) (deleted time.Time, err error) {
	lifecycle.Sleep(ctx, settleQueue) // the broker may have started just now
	err = s.destroy(ctx, func(ch *amqp.Channel) (int, error) { return ch.QueueDelete(f.queue, false, false, false) })
	deleted = time.Now()
	if err != nil || s.noCallback {
		return deleted, err
	}
	err = await(ctx, startPatience, func(ctx context.Context) error {
		_, err := s.broker.Depth(ctx, f.queue)
		return err
	})
	if err != nil {
		return deleted, fmt.Errorf("the queue was not declared again: %w", err)
	}
	s.say("  %s is back", f.queue)
	lifecycle.Sleep(ctx, settleQueue)
	return deleted, nil
}

// destroy retries call until it succeeds, because the broker may have only just started.
func (s *system) destroy(ctx context.Context, call func(*amqp.Channel) (int, error)) error {
	return await(ctx, startPatience, func(ctx context.Context) error {
		return s.broker.Do(ctx, func(ch *amqp.Channel) error {
			n, err := call(ch)
			if err == nil {
				s.say("  %d ready messages are gone", n)
			} else if s.noCallback && broker.IsNotFound(err) { // the queue was deleted earlier and not declared again
				return nil
			}
			return err
		})
	})
}
