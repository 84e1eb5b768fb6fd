package bizdb

import (
	"context"
	"fmt"
	"time"

	"github.com/backstopmq/backstop/internal/wire"
)

// In the user's transaction, each read below takes a lock, because an ordinary read could see an old snapshot. Each
// reads only a row that is known to exist. Otherwise it would lock a gap, and block the sends of other entities.

const orderedKeysByID = ` backstop_ordered_keys FORCE INDEX (PRIMARY) `

func mysqlOrderingKey(domain wire.Domain, key string) string {
	return fmt.Sprintf("domain = %s AND ordering_key = %s", hexText(string(domain)), hexText(key))
}

func mysqlOrderedKey(topic, key string) string {
	return fmt.Sprintf("topic = %s AND %s = %s", hexText(topic), keyColumn, hexText(key))
}

func (mysql) lockLatest(ctx context.Context, tx *Tx, domain wire.Domain, key string) (latest string, err error) {
	err = tx.exec(ctx, fmt.Sprintf(`INSERT INTO backstop_ordering (domain, ordering_key, latest) VALUES (%s, %s, %s)
		ON DUPLICATE KEY UPDATE latest = latest`, hexText(string(domain)), hexText(key), hexText("[]")))
	if err != nil {
		return "", err
	}
	err = queryRow(ctx, tx.driver, []any{&latest},
		`SELECT latest FROM backstop_ordering FORCE INDEX (PRIMARY) WHERE `+mysqlOrderingKey(domain, key)+` FOR UPDATE`)
	return latest, err
}

func (mysql) advance(ctx context.Context, tx *Tx, m wire.Message, latest wire.Latest) (first string, err error) {
	err = tx.exec(ctx, fmt.Sprintf(`INSERT INTO backstop_ordered_keys (topic, %s, sent_at, place)
		VALUES (%s, %s, UTC_TIMESTAMP(6), %s)`,
		keyColumn, hexText(m.Topic), hexText(m.Key), hexText(m.Order.Encode())))
	switch {
	case isMySQL(err, errDuplicateKey):
		err = queryRow(ctx, tx.driver, []any{&first},
			`SELECT place FROM`+orderedKeysByID+`WHERE `+mysqlOrderedKey(m.Topic, m.Key)+` LOCK IN SHARE MODE`)
	case err == nil:
		err = tx.exec(ctx, `UPDATE backstop_ordering FORCE INDEX (PRIMARY) SET latest = `+hexText(latest.Encode())+
			` WHERE `+mysqlOrderingKey(wire.DomainOf(m.Topic), m.Order.Key))
	}
	return first, err
}

func (mysql) orderedKeys(ctx context.Context, tx *Tx, topic string, keys []string) ([]string, error) {
	return queryAll(ctx, tx.driver, scanText, fmt.Sprintf(`SELECT %s FROM %s WHERE topic = %s AND %[1]s IN (%[4]s) LIMIT %[5]d`,
		keyColumn, orderedKeysByID, hexText(topic), commaList(keys, hexText), len(keys)))
}

func (mysql) purgeOrderedKeys(ctx context.Context, tx *Tx, retention time.Duration) (more bool, err error) {
	old, err := queryAll(ctx, tx.driver, func(row Row, values *[]string) error {
		var topic, key string
		err := row.Scan(&topic, &key)
		*values = []string{hexText(topic), hexText(key)}
		return err
	}, fmt.Sprintf(`SELECT topic, %s FROM backstop_ordered_keys FORCE INDEX (backstop_ordered_keys_age)
		WHERE sent_at < %s ORDER BY sent_at LIMIT %d FOR UPDATE SKIP LOCKED`, keyColumn, mysqlAfter(-retention), batchRows))
	if err != nil || len(old) == 0 {
		return false, err
	}
	return len(old) == batchRows, deleteByKey(ctx, tx, "backstop_ordered_keys", []string{"topic", keyColumn}, old)
}
