// A real OpenID provider for the tests: provider.mjs PORT CALLBACK ACCOUNTS_FILE.
// The file has each account's groups, and is read whenever they are needed. Any password will do.
import { readFileSync } from "node:fs";
import process from "node:process";

const { default: Provider } = await import(process.env.OIDC_PROVIDER);
const [port, callback, accounts] = process.argv.slice(2);
const client = (client_id, grant_types) => ({
  client_id,
  client_secret: "secret-of-the-client",
  redirect_uris: [callback],
  grant_types,
});

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    client("with-refresh", ["authorization_code", "refresh_token"]),
    client("without-refresh", ["authorization_code"]),
  ],
  claims: { email: ["email", "email_verified"], groups: ["groups"], profile: ["name"] },
  pkce: { required: () => true },
  issueRefreshToken: (_context, client) => client.grantTypeAllowed("refresh_token"),
  rotateRefreshToken: true,
  findAccount(_context, id) {
    const groups = JSON.parse(readFileSync(accounts, "utf8"))[id];
    const claims = () => ({ sub: id, email: `${id}@example.com`, email_verified: true, groups });
    return groups && { accountId: id, claims };
  },
});
provider.listen(Number(port), "127.0.0.1", () => console.error("listening"));
