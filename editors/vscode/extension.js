// Finds and starts `jaxrewrite lsp`. All else happens in the server.
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

const [BIN, PROGRAM] = process.platform === "win32" ? ["Scripts", "jaxrewrite.exe"] : ["bin", "jaxrewrite"];

let client;
let queue = Promise.resolve();

/** The Python extension's environments, if it is installed and the workspace may choose what runs. */
async function environments() {
  const python = vscode.workspace.isTrusted && vscode.extensions.getExtension("ms-python.python");
  try {
    return python ? (await python.activate()).environments : undefined;
  } catch {
    return undefined;
  }
}

async function selectedInterpreter(resource) {
  const all = await environments();
  const selected = await all?.resolveEnvironment(all.getActiveEnvironmentPath(resource));
  return selected?.executable.uri?.fsPath;
}

async function findProgram() {
  const folders = (vscode.workspace.isTrusted && vscode.workspace.workspaceFolders) || [];
  const configured = vscode.workspace.getConfiguration("jaxrewrite").get("path");
  if (configured && path.basename(configured) !== configured) {
    const base = folders[0]?.uri.fsPath ?? os.homedir();
    return path.resolve(base, configured.replace(/^~(?=[\\/])/, os.homedir()).replace("${workspaceFolder}", base));
  }
  const places = [];
  for (const folder of configured ? [] : folders) {
    const interpreter = await selectedInterpreter(folder.uri);
    if (interpreter) places.push(path.dirname(interpreter), path.join(path.dirname(interpreter), BIN));
    places.push(...[".venv", "venv"].map((name) => path.join(folder.uri.fsPath, name, BIN)));
  }
  // A relative entry of PATH could point into a workspace that is not trusted.
  places.push(...(process.env.PATH ?? "").split(path.delimiter).filter((entry) => path.isAbsolute(entry)));
  return places.map((place) => path.join(place, configured || PROGRAM)).find((file) => fs.existsSync(file));
}

/** The server's settings for each folder, with the interpreter that is selected there. */
async function configuration(params, token, next) {
  const answers = await next(params, token);
  return Promise.all(
    params.items.map(async ({ scopeUri }, index) => ({
      ...answers[index],
      interpreter: await selectedInterpreter(scopeUri ? vscode.Uri.parse(scopeUri) : undefined),
    })),
  );
}

async function start(outputChannel) {
  const command = await findProgram();
  if (!command || !fs.existsSync(command)) {
    const missing = command ? "the program that jaxrewrite.path names does not exist" : "the program was not found";
    const remedy = vscode.workspace.isTrusted
      ? "Install it in your environment"
      : "Trust the workspace to use its environment";
    vscode.window
      .showErrorMessage(`jaxrewrite: ${missing}. ${remedy}, or set jaxrewrite.path.`, "Settings")
      .then((chosen) => chosen && vscode.commands.executeCommand("workbench.action.openSettings", "jaxrewrite.path"));
    return;
  }
  client = new LanguageClient(
    "jaxrewrite",
    { command, args: ["lsp"], options: { cwd: os.homedir() } },
    {
      documentSelector: ["file", "untitled", "vscode-notebook-cell"].map((scheme) => ({ scheme, language: "python" })),
      initializationOptions: { trusted: vscode.workspace.isTrusted },
      middleware: { workspace: { configuration } },
      outputChannel,
    },
  );
  await client.start();
}

async function deactivate() {
  const stopping = client;
  client = undefined;
  if (stopping?.isRunning()) await stopping.stop();
}

async function activate(context) {
  const output = vscode.window.createOutputChannel("jaxrewrite", { log: true });
  const restart = () => {
    const log = (error) => output.error(error);
    queue = queue.then(deactivate).catch(log).then(() => start(output)).catch(log);
    return queue;
  };
  context.subscriptions.push(
    output,
    vscode.commands.registerCommand("jaxrewrite.restart", restart),
    vscode.workspace.onDidGrantWorkspaceTrust(restart),
    vscode.workspace.onDidChangeConfiguration((event) => event.affectsConfiguration("jaxrewrite.path") && restart()),
  );
  const watcher = (await environments())?.onDidChangeActiveEnvironmentPath(restart);
  if (watcher) context.subscriptions.push(watcher);
  await restart();
}

module.exports = { activate, deactivate };
