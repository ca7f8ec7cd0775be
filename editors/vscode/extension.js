// Starts `gepass lsp`, which does all the work.

const path = require("node:path");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;
let pending = Promise.resolve();

async function start() {
  if (!vscode.workspace.isTrusted) return;
  const cwd = vscode.workspace.workspaceFolders?.[0].uri.fsPath;
  const given = vscode.workspace.getConfiguration("gepass").get("command") || "gepass";
  const command = cwd && path.basename(given) !== given ? path.resolve(cwd, given) : given;
  client = new LanguageClient(
    "gepass",
    "gepass",
    { command, args: ["lsp"], options: { cwd } },
    {
      documentSelector: ["file", "untitled"].map((scheme) => ({ scheme, language: "gepass" })),
      synchronize: { configurationSection: "gepass" },
    },
  );
  try {
    await client.start();
  } catch {
    vscode.window.showErrorMessage(
      `Cannot start "${command} lsp". Install gepass, and set gepass.command to its path.`,
    );
  }
}

async function stop() {
  if (client?.isRunning()) await client.dispose();
  client = undefined;
}

// In turn, so that two quick changes of the setting cannot leave two servers running.
function restart() {
  pending = pending.then(stop).then(start, start);
  return pending;
}

exports.activate = (context) => {
  context.subscriptions.push(
    vscode.commands.registerCommand("gepass.restart", restart),
    vscode.workspace.onDidGrantWorkspaceTrust(restart),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("gepass.command")) restart();
    }),
  );
  return restart();
};

exports.deactivate = stop;
