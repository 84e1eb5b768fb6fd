package upstream

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/broker"
	"github.com/backstopmq/backstop/internal/wire"
)

// sweep makes one pass over the failed rows that are due when it starts. Before each batch of failed rows, it makes
// one pass over the pending rows that are due by then. So it ends even if the broker refuses every row.
//
// It leaves the rows of unavailable domains as they are, and reports their outage when it has published the others.
func (o *outbox) sweep(ctx context.Context) (published int, err error) {
	var outage broker.Outage
	// batch claims and publishes one batch, and reports whether there may be another.
	batch := func(state string, dueBy time.Time) (more bool, err error) {
		if outage = o.u.publishers.Outage(); outage.CutOff {
			return false, outage.Err // a claim would read all the rows that pile up during the outage, and take none
		}
		rows, err := o.Claim(ctx, state, dueBy, 2*confirmWait, outage.Domains...)
		if err != nil || len(rows) == 0 {
			return false, err
		}
		n, err := o.republish(ctx, state, rows)
		published += n
		return err == nil, err
	}
	for start, moreFailed := time.Now(), true; moreFailed; {
		for now, morePending := time.Now(), true; morePending; {
			morePending, err = batch(bizdb.Pending, now)
		}
		if err != nil {
			break
		}
		moreFailed, err = batch(bizdb.Failed, start)
	}
	return published, cmp.Or(err, outage.Err)
}

// republish publishes claimed rows of one state and records each result. If the broker does not answer for a row,
// the row is due again when its lease expires.
func (o *outbox) republish(ctx context.Context, state string, rows []outgoing) (int, error) {
	var valid, broken []outgoing
	for _, row := range rows {
		if row.Err != nil {
			broken = append(broken, row)
		} else {
			valid = append(valid, row)
		}
	}
	confirmed, refused, unsettled := o.publishRows(ctx, valid)
	brokenRefusals := 1
	if state == bizdb.Pending {
		brokenRefusals = o.Tries // an invalid row fails immediately
	}
	return len(confirmed), errors.Join(unsettled, o.MarkPublished(ctx, confirmed),
		o.refuse(ctx, state, refused, 1), o.refuse(ctx, state, broken, brokenRefusals))
}

// publishRows publishes valid rows, and waits up to confirmWait for the broker. The error is that of a row for which
// the broker has not answered. The rows of an unavailable domain are not published, so that no other row
// waits for them.
func (o *outbox) publishRows(ctx context.Context, rows []outgoing) (confirmed []int64, refused []outgoing, unsettled error) {
	byTopic := map[string][]outgoing{}
	for _, row := range rows {
		byTopic[row.Topic] = append(byTopic[row.Topic], row)
	}

	wait, cancel := context.WithTimeout(ctx, confirmWait)
	defer cancel()
	results := map[string]*broker.Results{}
	for topic, rows := range byTopic {
		p := o.u.publishers.For(topic)
		if err := p.Unavailable(); err != nil {
			unsettled = err
			delete(byTopic, topic)
			continue
		}
		results[topic] = p.Expect(len(rows))
		publish(wait, p, rows, true, results[topic].Done)
	}

	for topic, rows := range byTopic {
		for i, err := range results[topic].Wait(wait) {
			switch row := rows[i]; {
			case err == nil:
				confirmed = append(confirmed, row.RowID)
			case broker.IsRefusal(err):
				row.Err = remedy(err)
				refused = append(refused, row)
			default:
				unsettled = err
			}
		}
	}
	return confirmed, refused, unsettled
}

// refuse adds refusals to each row, and reports the pending rows that have now failed.
func (o *outbox) refuse(ctx context.Context, state string, rows []outgoing, refusals int) error {
	byID, byCause := map[int64]outgoing{}, map[string][]int64{}
	for _, row := range rows {
		cause := wire.CleanCause(row.Err.Error())
		byID[row.RowID], byCause[cause] = row, append(byCause[cause], row.RowID)
	}
	for cause, ids := range byCause {
		failed, err := o.MarkRefused(ctx, bizdb.Refusal{IDs: ids, State: state, Cause: cause, Count: refusals})
		if err != nil {
			return err
		}
		for _, id := range failed {
			row := byID[id]
			o.u.cfg.Log.Error("outbox row failed; it is retried until the cause is fixed",
				"topic", row.Topic, "key", row.Key, "error", cause)
			o.u.failuresOf(row.Topic).Add(1)
			o.u.count(Failure{Topic: row.Topic, Key: row.Key, Err: sendError(row.Topic, row.Key, row.Err)})
		}
	}
	return nil
}
