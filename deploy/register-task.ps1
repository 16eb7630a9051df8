# Registers a Windows scheduled task that runs `slicewise serve` from boot, whether or not you are signed in.
# In a PowerShell started as administrator, with Slicewise's environment active:
#
#   .\register-task.ps1
#
# Its output goes to %LOCALAPPDATA%\Slicewise\serve.log, or to the file that -Log names. If Slicewise's Python is not
# found, give it as -Python.
#
# Windows may end a task without warning, which costs each device at most one slice. To lose nothing before a
# planned restart, run `slicewise pause STORE`, and afterwards `slicewise resume STORE --later`.
param(
    [string] $Slicewise = (Get-Command slicewise -ErrorAction Stop).Source,
    [string] $TaskName = "Slicewise",
    [string] $Python,
    [string] $Log = (Join-Path $env:LOCALAPPDATA "Slicewise\serve.log")
)
$ErrorActionPreference = "Stop"

# A virtual environment has Python beside the command, and any other installation one folder up.
if (-not $Python) {
    $Python = "python.exe", "..\python.exe" | ForEach-Object { Join-Path (Split-Path $Slicewise) $_ } |
        Where-Object { Test-Path $_ } | Select-Object -First 1
}
if (-not $Python) { throw "No Python was found beside $Slicewise. Give -Python." }
& $Python -P -c "import slicewise.cli"
if ($LASTEXITCODE) { throw "$Python does not have Slicewise. Activate its environment, or give -Python." }
$Log = $ExecutionContext.SessionState.Path.GetUnresolvedProviderPathFromPSPath($Log)
New-Item -ItemType Directory -Force -Path (Split-Path $Log) | Out-Null

# Slicewise opens the log itself. If a shell did, ending the task would end only that shell.
$action = New-ScheduledTaskAction -Execute $Python -Argument "-P -m slicewise.cli serve --log `"$Log`"" `
    -WorkingDirectory $env:USERPROFILE

# The second trigger starts it again if it has ended, and is ignored while it runs.
$triggers = @(
    (New-ScheduledTaskTrigger -AtStartup),
    (New-ScheduledTaskTrigger -Once -At (Get-Date) -RepetitionInterval (New-TimeSpan -Minutes 5))
)

# By default a task is ended after three days, and whenever a laptop is unplugged. Its priority is below
# normal, so that any busy program would keep the GPU waiting for its next launch. 4 is normal.
$settings = New-ScheduledTaskSettingsSet -ExecutionTimeLimit ([TimeSpan]::Zero) -MultipleInstances IgnoreNew `
    -AllowStartIfOnBatteries -DontStopIfGoingOnBatteries -StartWhenAvailable -Priority 4

# S4U stores no password. Such a task reaches local disks and S3, but not network shares.
$user = [Security.Principal.WindowsIdentity]::GetCurrent().Name
$principal = New-ScheduledTaskPrincipal -UserId $user -LogonType S4U

Register-ScheduledTask -TaskName $TaskName -Action $action -Trigger $triggers -Settings $settings `
    -Principal $principal -Description "Slicewise campaigns and their Prefect server" -Force
Start-ScheduledTask -TaskName $TaskName
