package ops

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/wire"
)

const (
	// A batch of parked frames is limited by count and by bytes, and must be moved within parkedWait. Each frame's
	// ack is a separate command to the quorum queue. A channel buffers the commands beyond 32 and drops them when
	// it closes, which would duplicate frames.
	parkedBatch = 16
	parkedBytes = 4 << 20
	parkedWait  = 30 * time.Second
)

// ParkedRequest selects parked frames, starting at the head of each domain's queue.
type ParkedRequest struct {
	// Domain defaults to all.
	Domain string `json:"domain,omitempty" minLength:"1"`
	// Limit is the maximum number of frames for each domain. Zero means no limit.
	Limit int `json:"limit,omitempty"`
	// By is required to feed frames back or to discard them.
	input.By
}

// ParkedFrame is a frame or a dead letter that the callback service did not understand.
type ParkedFrame struct {
	Domain string `json:"domain"`
	Cause  string `json:"cause"`
	// Key is the message id. Dead letters have one.
	Key     string            `json:"key,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	Payload
}

// Parked calls each for every frame that is parked now.
//
// Reading a queue takes messages from it, and a requeue counts against a frame's delivery limit. So each frame is
// published to the tail of its queue, and is removed from the head only after the broker confirms that. A crash can
// duplicate a frame but cannot lose it. With a limit, the next call shows the next frames.
func (a *Admin) Parked(ctx context.Context, req ParkedRequest, each func(ParkedFrame) error) error {
	return a.drainParked(ctx, req, parkedMove{to: wire.Domain.Parked, each: each})
}

// FeedParked sends the frames that are parked now back to the callback service. The service parks a frame again if
// it still cannot understand it.
func (a *Admin) FeedParked(ctx context.Context, req ParkedRequest, progress Progress) (fed int, err error) {
	count := func(ParkedFrame) error {
		fed++
		return nil
	}
	err = a.drainParked(ctx, req, parkedMove{action: "feed_parked", to: wire.Domain.Callback, each: count, progress: progress})
	return fed, err
}

// DiscardParked deletes one domain's parked frames. It deletes a frame only after each has accepted it.
func (a *Admin) DiscardParked(ctx context.Context, req ParkedRequest, each func(ParkedFrame) error) error {
	if req.Domain == "" {
		return input.Invalidf("discarding parked frames cannot be undone, so you must name their domain")
	}
	return a.drainParked(ctx, req, parkedMove{action: "discard_parked", each: each})
}

type parkedMove struct {
	// action is the name for the audit log. It is empty if the frames are only listed.
	action string
	// to returns the exchange that receives the frames. It is nil if they are discarded.
	to       func(wire.Domain) string
	each     func(ParkedFrame) error
	progress Progress
	limit    int
	// record is called before a batch leaves the queue, with the number of frames so far, including that batch.
	record func(moved int) error
}

func (a *Admin) drainParked(ctx context.Context, req ParkedRequest, m parkedMove) error {
	m.limit = req.Limit
	switch {
	case a.link == nil:
		return errNoBroker
	case req.Limit < 0:
		return input.Invalidf("the limit is %d; set it to 1 or more", req.Limit)
	case m.action != "" && req.Check() != nil:
		return req.Check()
	}
	domains, err := a.domainsNamed(ctx, req.Domain)
	if err != nil {
		return err
	}
	// Use a separate link, because another caller that times out would close a shared connection.
	link := a.dialer.Link("parked")
	defer link.Close()
	publishers := a.dialer.Publishers("parked", a.log)
	defer publishers.Start()(0)
	for _, domain := range domains {
		action := req.Action(m.action, "domain="+domain)
		m.record = func(moved int) error {
			if m.action == "" {
				return nil
			}
			action.Count = moved
			return a.NameOutage(a.db.SaveAction(context.WithoutCancel(ctx), &action))
		}
		if err := m.run(ctx, link, publishers, wire.Domain(domain)); err != nil {
			return fmt.Errorf("parked frames of domain %s: %w", domain, nameBrokerOutage(err))
		}
	}
	return nil
}

// domainsNamed returns the named domain, or all domains if name is empty.
func (a *Admin) domainsNamed(ctx context.Context, name string) ([]string, error) {
	topics, err := a.db.Topics(ctx)
	var domains []string
	for _, d := range msgdb.DomainsOf(topics) {
		domains = append(domains, string(d))
	}
	switch {
	case err != nil || name == "":
		return domains, err
	case !slices.Contains(domains, name):
		return nil, input.NotFoundf("there is no domain %.120q; %s", name, input.OneOf(domains))
	}
	return []string{name}, nil
}

// run moves at most as many frames as the queue had at the start, so it never sees a frame twice.
func (m parkedMove) run(ctx context.Context, link *broker.Link, publishers *broker.Publishers, d wire.Domain) error {
	ch, err := link.Open(ctx, func(*amqp.Channel) error { return nil })
	if err != nil {
		return err
	}
	defer ch.Close()
	for moved, total := 0, 1; moved < total; {
		if err := ctx.Err(); err != nil {
			return err
		}
		// Finish the batch even if ctx ends. Otherwise the broker would requeue the rest of it.
		work, cancel := context.WithTimeout(context.WithoutCancel(ctx), parkedWait)
		stop := context.AfterFunc(work, ch.Close)
		batch, err := m.take(ch, d, moved, &total)
		frames := make([]ParkedFrame, len(batch))
		for i := range batch {
			frames[i] = newParkedFrame(d, &batch[i])
		}
		if err == nil && m.to != nil && len(batch) > 0 {
			err = m.publish(work, publishers.For(string(d)), d, batch, frames)
		}
		stop()
		cancel()
		if err == nil && m.to == nil {
			err = m.show(frames)
		}
		if err != nil || len(batch) == 0 {
			return err
		}
		if err := m.record(moved + len(batch)); err != nil {
			return err
		}
		if err := batch[len(batch)-1].Ack(true); err != nil {
			return err
		}
		moved += len(batch)
		if m.progress != nil {
			m.progress(moved, total)
		}
		if m.to != nil { // after the ack, so that a slow reader does not keep frames unacknowledged
			if err := m.show(frames); err != nil {
				return err
			}
		}
	}
	return nil
}

// take gets the next batch. It sets total from the queue depth that the broker reports with the first frame.
func (m parkedMove) take(ch *broker.Channel, d wire.Domain, moved int, total *int) (batch []amqp.Delivery, err error) {
	for bytes := 0; moved+len(batch) < *total && len(batch) < parkedBatch && bytes < parkedBytes; {
		delivery, ok, err := ch.Get(d.Parked(), false)
		if err != nil || !ok {
			return batch, err
		}
		if moved+len(batch) == 0 {
			depth := int(delivery.MessageCount) + 1
			*total = min(depth, cmp.Or(m.limit, depth))
		}
		batch, bytes = append(batch, delivery), bytes+len(delivery.Body)
	}
	return batch, nil
}

func (m parkedMove) publish(ctx context.Context, p *broker.Publisher, d wire.Domain, batch []amqp.Delivery, frames []ParkedFrame) error {
	outs := make([]broker.Outgoing, len(batch))
	for i := range batch {
		outs[i] = broker.Outgoing{Exchange: m.to(d), Publishing: wire.Republishing(&batch[i])}
		if outs[i].Exchange == d.Parked() {
			outs[i].Headers[wire.HeaderParked] = frames[i].Cause
		}
	}
	return cmp.Or(p.PublishAll(ctx, outs...)...)
}

func (m parkedMove) show(frames []ParkedFrame) error {
	for _, frame := range frames {
		if err := m.each(frame); err != nil {
			return err
		}
	}
	return nil
}

func newParkedFrame(d wire.Domain, delivery *amqp.Delivery) ParkedFrame {
	return ParkedFrame{
		Domain: string(d), Key: delivery.MessageId, Headers: wire.ShowTable(wire.Republishing(delivery).Headers),
		Cause:   wire.ParkedCause(delivery),
		Payload: newPayload(delivery.ContentType, delivery.Body),
	}
}
