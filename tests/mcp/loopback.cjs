// Preloaded into Node.js servers that have no option for their address, and would listen on all of them.
const dns = require("dns");
const { Server } = require("net");
const listen = Server.prototype.listen;

Server.prototype.listen = function (_port, ready) {
  // Some callers read the port straight after listen(), so the address must be resolved without a wait.
  const lookup = dns.lookup;
  dns.lookup = (address, _options, done) => done(null, [{ address, family: 4 }]);
  try {
    return listen.call(this, 0, "127.0.0.1", ready);
  } finally {
    dns.lookup = lookup;
  }
};
