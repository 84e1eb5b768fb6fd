package cli

import (
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
)

func TestSchemaAndOutboxCommandsWorkOnMySQL(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	db, dsn := dbtest.MySQL(t, "multiStatements=true")
	cfg, err := mysql.ParseDSN(dsn)
	if err != nil {
		t.Fatal(err)
	}
	r.env[envBusinessDatabaseURL] = dsn
	r.want(1, "outbox list", "backstop schema --dialect mysql")
	r.want(2, "schema --dialect oracle", "write postgres or mysql")

	tables := r.want(0, "schema --dialect mysql")
	_, err = db.Exec(tables + tables + "INSERT INTO backstop_outbox (state, due_at, topic, `key`, sent_at, resend) " +
		"VALUES ('failed', now(), 'orders.paid', '订单', now(), 'copy')")
	if err != nil {
		t.Fatal(err)
	}
	if found, err := bizdb.Inbox.Exists(t.Context(), db); !found {
		t.Errorf("the SQL does not create the inbox: %v", err)
	}
	r.want(0, "outbox list --state failed", "订单")

	address := "mysql://" + cfg.User + ":" + cfg.Passwd + "@" + cfg.Addr + "/" + cfg.DBName
	r.env[envBusinessDatabaseURL] = address
	r.want(0, "outbox requeue --topic orders.paid 订单", "Requeued: 1.")
	r.want(0, "outbox list --state pending", "订单")
	r.want(2, "outbox list --database "+address, "contains a password")
	r.want(2, "outbox list --database "+dsn, "contains a password")
}
