// Chaos is the fault suite. On private servers, it runs two replicas each of a shop, two consumer groups, an HTTP
// group's endpoint and "backstop serve". It injects faults into all of them on a schedule generated from a seed, and
// then checks the result in the business tables. Run it with "make chaos"; docs/guarantees.md describes it.
//
// The shop and the consumers are child processes of this same program; see playRole. With -client=java they are
// Spring Boot applications; see javaRoles.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

// Limits on the options. maxOrders is needed because judge holds every order in memory.
const (
	maxRate     = 10_000
	maxOrders   = 10_000_000
	minDuration = time.Second
	maxDuration = 24 * time.Hour
)

// options configures a run.
type options struct {
	seed     uint64
	duration time.Duration
	// rate is the target number of orders per second, for all of the shop's replicas together.
	rate    int
	cluster bool
	// db is the kind of business database.
	db string
	// client is the language of the shop and the consumer groups.
	client string
	// alone applies one fault at a time and times each recovery.
	alone bool
	// soak implies alone, uses short retentions, and checks that resource usage stops growing.
	soak bool
	// These each disable a part of Backstop, to prove that the suite then fails.
	noCallback, noInbox, noOrdering bool
	// patience is how long to wait for a recovery that makes no progress.
	patience time.Duration
	// backstop is the path of the backstop program.
	backstop string
	// javaTarget is the directory into which Maven has built the Java roles.
	javaTarget string
}

func main() {
	playRole()
	opts, err := parse(os.Args[1:], os.Stderr)
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(2)
	}
	if err := suite(opts); err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

// suite does one run, and keeps its logs if it fails.
func suite(opts options) error {
	runtime.GOMAXPROCS(1) // the same as in the child processes
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "backstop-chaos-")
	if err != nil {
		return err
	}
	if _, err := run(ctx, opts, plan(opts), dir, os.Stdout); err != nil {
		return fmt.Errorf("%w\nthe logs are in %s", err, dir)
	}
	return os.RemoveAll(dir)
}

func parse(args []string, usage io.Writer) (options, error) {
	var o options
	flags := flag.NewFlagSet("chaos", flag.ContinueOnError)
	flags.SetOutput(usage)
	flags.Uint64Var(&o.seed, "seed", rand.Uint64N(1e9), "seed for the schedule of faults; random by default")
	flags.DurationVar(&o.duration, "duration", 0, "how long faults are applied (default 1m, or 20m for a soak)")
	flags.IntVar(&o.rate, "rate", 200, "orders per second")
	flags.StringVar(&o.db, "db", onPostgres, "the business database: postgres, or mysql for the first MySQL or MariaDB on PATH")
	flags.StringVar(&o.client, "client", goClient, "the library of the shop and the consumers: go, or java for the Spring Boot starter")
	flags.BoolVar(&o.cluster, "cluster", false, "use three RabbitMQ nodes, and kill queue leaders")
	flags.BoolVar(&o.alone, "alone", false, "apply one fault at a time, and time each recovery")
	flags.BoolVar(&o.soak, "soak", false, "like -alone, but fail if memory, goroutines, connections or tables keep growing")
	flags.BoolVar(&o.noCallback, "no-callback", false, "run without the callback service; the run should report lost orders")
	flags.BoolVar(&o.noInbox, "no-inbox", false, "run the consumers without an inbox; the run should report duplicates")
	flags.BoolVar(&o.noOrdering, "no-ordering", false, "run the consumers with Ordered off; the run should report events out of order")
	flags.DurationVar(&o.patience, "patience", 90*time.Second, "how long to wait for a recovery that makes no progress")
	flags.StringVar(&o.backstop, "backstop", "bin/backstop", "the backstop `program`")
	flags.StringVar(&o.javaTarget, "java-target", "java/target", "the `directory` into which Maven has built the Java roles")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	o.alone = o.alone || o.soak
	if o.duration == 0 {
		o.duration = time.Minute
		if o.soak {
			o.duration = 20 * time.Minute
		}
	}
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; see -help", flags.Arg(0))
	case o.db != onPostgres && o.db != onMySQL:
		return o, fmt.Errorf("the database is %q; give postgres or mysql", o.db)
	case o.client != goClient && o.client != javaClient:
		return o, fmt.Errorf("the client is %q; give go or java", o.client)
	case o.client == javaClient && o.soak:
		return o, errors.New("SOAK does not work with CLIENT=java, because it counts goroutines; use ALONE instead")
	case o.client == javaClient && o.noOrdering:
		return o, errors.New("NO_ORDERING does not work with CLIENT=java, because Java has no ordering keys; leave it out")
	case o.soak && o.db == onMySQL:
		return o, errors.New("a soak measures tables only on PostgreSQL; leave out one of the two options")
	case o.rate < 1 || o.rate > maxRate:
		return o, fmt.Errorf("the rate is %d; give 1 to %d orders a second", o.rate, maxRate)
	case o.duration < minDuration || o.duration > maxDuration:
		return o, fmt.Errorf("the duration is %v; give %v to %v", o.duration, minDuration, maxDuration)
	case o.duration.Seconds()*float64(o.rate) > maxOrders:
		return o, fmt.Errorf("that is more than %d orders; lower the rate or the duration", maxOrders)
	case o.soak && o.duration < minSoak:
		return o, fmt.Errorf("a soak needs at least %v, as its tables take five minutes to fill", minSoak)
	case o.patience < quietFor:
		return o, fmt.Errorf("the patience is %v; give at least %v", o.patience, quietFor)
	case o.alone && o.noCallback:
		return o, errors.New("without the callback service there is no recovery to time; leave out one of the two options")
	}
	return o, nil
}

// command returns the make command that repeats the run.
func (o options) command() string {
	command := fmt.Sprintf("make chaos SEED=%d DURATION=%v RATE=%d", o.seed, o.duration, o.rate)
	if o.db == onMySQL {
		command += " DB=mysql"
	}
	if o.client == javaClient {
		command += " CLIENT=java"
	}
	for _, variable := range []struct {
		name string
		set  bool
	}{
		{"CLUSTER", o.cluster}, {"ALONE", o.alone && !o.soak}, {"SOAK", o.soak},
		{"NO_CALLBACK", o.noCallback}, {"NO_INBOX", o.noInbox}, {"NO_ORDERING", o.noOrdering},
	} {
		if variable.set {
			command += " " + variable.name + "=1"
		}
	}
	return command
}
