package pglab

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/jackc/pgx/v5/pgconn"

	"drover/internal/lab"
)

// connect logs in as the superuser. Only the floating address is in the certificate.
func (d *Database) connect(ctx context.Context, from *lab.Host, to netip.AddrPort) (*pgconn.PgConn, error) {
	verify := "verify-ca"
	if to.Addr() == d.Address {
		verify = "verify-full"
	}
	config, err := pgconn.ParseConfig(fmt.Sprintf("host=%s port=%d user=postgres password=%s sslmode=%s sslrootcert='%s'",
		to.Addr(), to.Port(), d.password, verify, d.patroniFile("server.crt")))
	if err != nil {
		return nil, err
	}
	config.DialFunc = from.Dial
	config.RuntimeParams["log_min_messages"] = "fatal" // standbys would log each refused write
	return pgconn.ConnectConfig(ctx, config)
}

// query returns the first column of the last statement, once the server has confirmed them all.
func query(ctx context.Context, conn *pgconn.PgConn, sql string) (values []string, err error) {
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil {
		return nil, err
	}
	for _, row := range results[len(results)-1].Rows {
		values = append(values, string(row[0]))
	}
	return values, nil
}

// Query runs statements at a port of the floating address, on a new connection.
// It tries again until they succeed.
func (d *Database) Query(ctx context.Context, port uint16, sql string) (values []string, err error) {
	err = await(ctx, func(ctx context.Context) error {
		conn, err := d.connect(ctx, d.Client, netip.AddrPortFrom(d.Address, port))
		if err != nil {
			return err
		}
		defer conn.Close(ctx)
		values, err = query(ctx, conn, sql)
		return err
	})
	return values, err
}
